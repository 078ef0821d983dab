"""Stops a call that the policy forbids before it runs. Switch it on with `Recorder(..., guard=True)`."""
