"""What backs evidence beyond the sealer's key: its anchors, and the manifests that lead to a pin."""
