"""Finds the schemas of values that producers write in Confluent's wire format."""

from sealtrail.registry.lookup import NoAnswerError, Registry, registry_of

__all__ = ["NoAnswerError", "Registry", "registry_of"]
