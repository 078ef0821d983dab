"""Finds people's names in free text with a pretrained model. It needs the `names` extra.

NameFinder("dslim/bert-base-NER").find("Call Maria Okafor today.")  # [(5, 17)]
"""
