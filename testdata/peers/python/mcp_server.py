"""A server on the official MCP SDK, over Streamable HTTP, `sse` or `stdio`."""

import sys

from mcp.server.mcpserver import MCPServer

from a2a_script import PREFIX, serve

server = MCPServer("words")


@server.tool()
def shout(text: str) -> str:
    """Repeats a text, louder."""
    return text.upper()


if __name__ == "__main__":
    if sys.argv[1:] == ["stdio"]:
        server.run()
    elif sys.argv[1:] == ["sse"]:
        serve(lambda _: server.sse_app(sse_path=f"{PREFIX}/"))
    else:
        serve(lambda _: server.streamable_http_app(streamable_http_path=f"{PREFIX}/"))
