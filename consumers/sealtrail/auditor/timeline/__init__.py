"""The events of a session, agent, trace or person, in order, with the work that was handed on."""
