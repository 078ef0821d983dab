"""The archive's formats: links, tree, notes, segments, manifests and key names. No I/O, no clock."""
