"""Finds the schemas of values that producers write in Confluent's wire format."""
