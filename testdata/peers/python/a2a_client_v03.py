"""Talks to the agent at a URL with the official A2A 0.3 client, and prints what it heard."""

import asyncio
import json
import sys
from typing import Any

from a2a.client import ClientConfig, ClientFactory, create_text_message_object
from a2a.client.errors import A2AClientJSONRPCError
from a2a.types import TaskArtifactUpdateEvent, TaskIdParams, TaskQueryParams


def summary(task: Any) -> list[str]:
    parts = [part for artifact in task.artifacts or [] for part in artifact.parts]
    said = task.status.message.parts if task.status.message else []
    return [task.status.state.value, "".join(part.root.text for part in parts or said)]


async def send(client: Any, text: str, task: Any = None) -> list[Any]:
    message = create_text_message_object(content=text)
    if task:
        message.task_id, message.context_id = task.id, task.context_id
    # The client appends later chunks to the very objects that it has yielded.
    return [
        (task, update and update.model_copy(deep=True))
        async for task, update in client.send_message(message)
    ]


async def main(url: str) -> dict[str, Any]:
    streaming: Any = await ClientFactory.connect(url, ClientConfig(streaming=True))
    waiting = await ClientFactory.connect(url, ClientConfig(streaming=False))
    hasty = await ClientFactory.connect(url, ClientConfig(streaming=False, polling=True))

    [(done, _)], [(question, _)] = await send(waiting, "one two"), await send(waiting, "ask")
    updates = [update for _, update in await send(streaming, "a b c")]
    chunks: list[Any] = [u for u in updates if isinstance(u, TaskArtifactUpdateEvent)]
    [(endless, _)] = await send(hasty, "forever")
    followed = streaming.resubscribe(TaskIdParams(id=endless.id))
    await anext(followed)
    heard: dict[str, Any] = {
        "send": summary(done),
        "get": summary(await waiting.get_task(TaskQueryParams(id=done.id))),
        "question": summary(question),
        "reply": summary((await send(waiting, "blue", question))[0][0]),
        "chunks": [part.root.text for chunk in chunks for part in chunk.artifact.parts],
        "cancel": summary(await waiting.cancel_task(TaskIdParams(id=endless.id))),
        "followed": [u.final and u.status.state == "canceled" async for _, u in followed],
    }
    try:
        await waiting.get_task(TaskQueryParams(id="absent"))
    except A2AClientJSONRPCError as error:
        heard["absent"] = error.error.code
    return heard


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(sys.argv[1]))))
