"""`verify --deep`: what the events themselves say about their completeness and their authors."""
