"""FastMCP's proxy on stdio, in front of the command in its arguments."""

import sys

from fastmcp.server import create_proxy

if __name__ == "__main__":
    servers = {"calc": {"command": sys.argv[1], "args": sys.argv[2:]}}
    create_proxy({"mcpServers": servers}).run(show_banner=False, log_level="error")
