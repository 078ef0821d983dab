"""Fetches, converts and loads pretrained models, for the name finder and the screens. It needs no torch."""
