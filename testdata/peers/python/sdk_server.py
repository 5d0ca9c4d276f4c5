"""One small server on whichever Python SDK is installed, with that SDK's default settings.

Usage: (mcp | fastmcp) (stdio | sse | streamable-http | stateless) [PORT]
"""

import importlib
import os
import sys
from importlib.metadata import version
from typing import Any


def add(a: float, b: float) -> str:
    """Adds two numbers."""
    return repr(a + b)


def pid() -> str:
    """Says which process answers."""
    return str(os.getpid())


def main(sdk: str, transport: str, port: str = "0") -> None:
    settings: dict[str, Any] = {} if transport == "stdio" else {"port": int(port)}
    if transport == "stateless":
        transport, settings["stateless_http"] = "streamable-http", True
    if sdk == "fastmcp":
        server = importlib.import_module("fastmcp").FastMCP("sums")
    elif version("mcp").startswith("1."):
        # Version 1 takes its settings here, and some releases listen on every interface.
        module = importlib.import_module("mcp.server.fastmcp")
        server, settings = module.FastMCP("sums", host="127.0.0.1", **settings), {}
    else:
        server = importlib.import_module("mcp.server.mcpserver").MCPServer("sums")
    for tool in [add, pid]:
        server.tool()(tool)
    server.run(transport=transport, **settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
