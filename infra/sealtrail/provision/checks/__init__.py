"""What `doctor` checks in a live deployment, and `init` in what it finds there."""
