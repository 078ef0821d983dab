"""Small things that every package needs: times, varints, partitions, text files and scratch space."""
