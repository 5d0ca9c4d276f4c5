"""The official Python client as a harness, with the arguments and the lines of `harness.js`."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from typing import Any

from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp.types import ToolListChangedNotification


def transport(url: str, second: str, *rest: str) -> Any:
    if url == "--":
        return stdio_client(
            StdioServerParameters(command=second, args=list(rest), env=dict(os.environ))
        )
    return streamable_http_client(
        url, http_client=create_mcp_http_client({"authorization": f"Bearer {second}"})
    )


async def main(mode: str, *address: str) -> None:
    noticed = asyncio.Event()

    async def hear(message: Any) -> None:
        if isinstance(message, ToolListChangedNotification):
            noticed.set()

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(
            Client(transport(*address), mode=mode, message_handler=hear)
        )
        if mode != "legacy":
            await stack.enter_async_context(client.listen(tools_list_changed=True))

        async def names() -> list[str]:
            return [tool.name for tool in (await client.list_tools()).tools]

        print(json.dumps({"tools": await names(), "version": client.protocol_version}), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            command = json.loads(line)
            result: Any
            if command["cmd"] == "changed":
                await noticed.wait()
                result = await names()
            else:
                result = (await client.call_tool(command["name"], command["args"])).model_dump(
                    mode="json"
                )
            print(json.dumps({"ok": True, "result": result}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
