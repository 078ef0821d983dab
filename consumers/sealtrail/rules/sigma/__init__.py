"""Rules in the Sigma format. pySigma parses them, and the rest of this package evaluates them.

`load` turns files into a `model.RuleSet`. A `matcher.Matcher` reads one partition: it raises the alerts of
rules about one event, and passes the hits of correlations on. One `correlator.Correlator` takes the hits of
all partitions in order of time. Only `load`, `conditions` and `correlations` import pySigma.
"""
