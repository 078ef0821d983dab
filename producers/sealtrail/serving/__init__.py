"""What the gateway, the console and the MCP proxy share as HTTP servers."""
