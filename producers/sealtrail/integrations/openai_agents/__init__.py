"""OpenAI Agents SDK: `agent = record(Agent(...), recorder)`."""

from sealtrail.integrations.openai_agents.hooks import record

__all__ = ["record"]
