"""What the official Python client makes of some servers, with the lines of `verdicts.js`."""

import asyncio
import json
import logging
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


def transport_to(server: dict[str, Any]) -> Any:
    if "command" in server:
        program, *arguments = server["command"]
        return stdio_client(StdioServerParameters(command=program, args=arguments))
    return (sse_client if "legacy" in server["url"] else streamable_http_client)(server["url"])


async def text_from(server: dict[str, Any], verdict: asyncio.Future[str | None]) -> None:
    try:
        async with Client(transport_to(server), mode=server.get("mode", "legacy")) as client:
            await client.list_tools()
            result = await client.call_tool(server["tool"], {})
            verdict.set_result("".join(getattr(block, "text", "") for block in result.content))
    except Exception:
        if not verdict.done():
            verdict.set_result(None)


async def main(limit: float, servers: dict[str, Any]) -> None:
    verdicts = {name: asyncio.get_running_loop().create_future() for name in servers}
    async with asyncio.TaskGroup() as tasks:
        for name, server in servers.items():
            tasks.create_task(text_from(server, verdicts[name]))
        await asyncio.wait(verdicts.values(), timeout=limit)
        texts = {name: text.result() if text.done() else None for name, text in verdicts.items()}
        print(json.dumps(texts), flush=True)
        # A client that is stuck cannot be closed either.
        os._exit(0)


if __name__ == "__main__":
    logging.disable()
    asyncio.run(main(**json.loads(sys.stdin.readline())))
