"""Stop orders and published policies: their stored form, and which calls they stop."""
