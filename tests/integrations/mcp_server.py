"""A small MCP server, for the proxy to stand in front of."""

import os

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_http_headers

server = FastMCP("library")
searches = []


@server.tool
def search(query: str) -> str:
    searches.append(query)
    if query == "fail":
        raise ToolError("No such page.")
    return {**os.environ, **get_http_headers()}.get(query, f"search {len(searches)}")


@server.tool
def delete() -> None:
    searches.clear()


@server.resource("notes://today")
def notes() -> str:
    return "Nothing new."


if __name__ == "__main__":
    server.run(show_banner=False)
