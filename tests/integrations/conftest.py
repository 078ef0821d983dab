import os

# Set before any framework is imported, and inherited by the servers that tests start.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)
