"""A server on the official MCP SDK, with sessions, which answers in events."""

from mcp.server.mcpserver import MCPServer

from a2a_script import PREFIX, serve

server = MCPServer("words")


@server.tool()
def shout(text: str) -> str:
    """Repeats a text, louder."""
    return text.upper()


if __name__ == "__main__":
    serve(lambda _: server.streamable_http_app(streamable_http_path=f"{PREFIX}/"))
