"""The official Python client as a harness that uses all of MCP, with the lines of `tour.js`.

Usage: tour.py (legacy | auto) NAME ROOT (URL TOKEN | -- COMMAND…)
"""

import asyncio
import base64
import json
import re
import sys
import warnings
from collections import defaultdict
from contextlib import AsyncExitStack
from typing import Any

from mcp import Client, types
from mcp.client.subscriptions import ResourceUpdated, Subscription
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError
from pydantic import BaseModel

from harness import transport

# Members that only one era of the protocol has, or that it fills in its own way.
OF_ONE_ERA = {"meta", "result_type", "ttl_ms", "cache_scope", "execution", "elicitation_id"}


def steady(value: Any, key: str = "") -> Any:
    """JSON without times and random IDs, also in a blob, which it shows byte for byte."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=OF_ONE_ERA)
    if isinstance(value, dict):
        return {key: steady(member, key) for key, member in value.items()}
    if isinstance(value, list):
        return [steady(item) for item in value]
    if not isinstance(value, str):
        return value
    text = base64.b64decode(value).decode("latin1") if key == "blob" else value
    return re.sub(r"^[0-9a-f-]{32,36}$", "ID", re.sub(r"(?s)(?<=created at ).*", "TIME", text))


class Tour:
    def __init__(self, mode: str, name: str, root: str, *address: str) -> None:
        self.name, self.root = name, root
        self.heard: dict[str, list[Any]] = defaultdict(list)
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        self.stack = AsyncExitStack()
        self.background: list[asyncio.Task[Any]] = []
        self.client = Client(
            transport(*address),
            mode=mode,
            read_timeout_seconds=50,
            log_level="debug",
            sampling_callback=self.sample,
            elicitation_callback=self.elicit,
            list_roots_callback=self.list_roots,
            message_handler=self.hear,
        )

    @property
    def modern(self) -> bool:
        return self.client.protocol_version >= "2026-07-28"

    async def asked(self, question: BaseModel) -> None:
        self.heard["questions"].append(question)
        await self.may_answer.wait()

    async def sample(self, context: Any, params: Any) -> types.CreateMessageResult:
        await self.asked(params)
        content = types.TextContent(text=f"{self.name} says so")
        return types.CreateMessageResult(role="assistant", model=self.name, content=content)

    async def elicit(self, context: Any, params: Any) -> types.ElicitResult:
        await self.asked(params)
        if params.mode == "url":
            return types.ElicitResult(action="accept")
        required = params.requested_schema.get("required", [])
        return types.ElicitResult(action="accept", content=dict.fromkeys(required, self.name))

    async def list_roots(self, context: Any) -> types.ListRootsResult:
        self.heard["roots"].append(self.root)
        root = types.Root.model_validate({"uri": self.root, "name": self.name})
        return types.ListRootsResult(roots=[root])

    async def hear(self, message: Any) -> None:
        if isinstance(message, types.LoggingMessageNotification):
            self.heard["logs"].append(message.params)
        elif isinstance(message, types.ResourceUpdatedNotification) and not self.modern:
            self.heard["updates"].append(message.params.uri)

    async def follow(self, subscription: Subscription) -> None:
        async for event in subscription:
            assert isinstance(event, ResourceUpdated)
            self.heard["updates"].append(event.uri)

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.heard["progress"].append([progress, total])

    async def obey(self, cmd: str, **params: Any) -> Any:
        client = self.client
        match cmd:
            case "tools":
                return (await client.list_tools()).tools
            case "prompts":
                return (await client.list_prompts()).prompts
            case "resources":
                return (await client.list_resources()).resources
            case "templates":
                return (await client.list_resource_templates()).resource_templates
            # This client cannot make a task, so the other side has to see one through.
            case "call" | "task":
                return await client.call_tool(**params)
            case "read":
                return await client.read_resource(**params)
            case "prompt":
                return await client.get_prompt(**params)
            case "complete":
                ref = types.CompleteRequestParams.model_validate(params).ref
                context = params.get("context", {}).get("arguments")
                return await client.complete(ref, params["argument"], context)
            case "subscribe" if self.modern:
                listen = client.listen(resource_subscriptions=[params["uri"]])
                subscription = await self.stack.enter_async_context(listen)
                self.background.append(asyncio.create_task(self.follow(subscription)))
            case "subscribe":
                await client.subscribe_resource(**params)
            case "level":
                await client.set_logging_level(**params)
            case "heard":
                return self.heard[params["kind"]]
            case "forget":
                self.heard.clear()
            case "move":
                self.root = params["uri"]
                await client.send_roots_list_changed()
            case "begin":
                self.may_answer.clear()
                call = client.call_tool(**params, progress_callback=self.progress)
                self.begun = asyncio.create_task(call)
                self.background.append(self.begun)
            case "finish":
                self.may_answer.set()
                return await self.begun
            case _:
                raise ValueError(cmd)

    async def run(self) -> None:
        async with self.client, self.stack:
            ready = {"modern": self.modern, "instructions": self.client.instructions}
            print(json.dumps(ready), flush=True)
            while line := await asyncio.to_thread(sys.stdin.readline):
                try:
                    reply = {"ok": True, "result": await self.obey(**json.loads(line))}
                except MCPError as error:
                    reply = {"ok": False, **steady(error.error)}
                print(json.dumps(steady(reply)), flush=True)
            for task in self.background:
                task.cancel()


if __name__ == "__main__":
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    asyncio.run(Tour(*sys.argv[1:]).run())
