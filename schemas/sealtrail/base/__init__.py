"""Small things that every package needs: times, varints, partitions, files and scratch space."""
