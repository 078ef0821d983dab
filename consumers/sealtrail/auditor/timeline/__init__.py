"""The events of a session, agent or trace, in order, with those of the agents that it handed work to."""
