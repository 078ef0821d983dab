"""The policy: which tools and credentials each agent may use, and which calls need an approval.

`load` parses the TOML file into a `model.Policy`. `predicates` answers the questions that the guard asks
before a call, and that the detection rules ask after it.
"""
