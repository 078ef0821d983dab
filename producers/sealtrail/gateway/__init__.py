"""Records events that agents in any language send over HTTP."""
