"""Talks to the agent at a URL with the official A2A 1.x client, and prints what it heard."""

import asyncio
import json
import sys
import uuid
from typing import Any

from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import TaskNotFoundError


def request(text: str, task: Any = None) -> Any:
    ids = {"task_id": task.id, "context_id": task.context_id} if task else {}
    parts = [pb.Part(text=text)]
    message = pb.Message(message_id=str(uuid.uuid4()), role=pb.ROLE_USER, parts=parts, **ids)
    return pb.SendMessageRequest(message=message)


def summary(task: Any) -> list[str]:
    parts = [part for artifact in task.artifacts for part in artifact.parts]
    text = "".join(part.text for part in parts or task.status.message.parts)
    state = pb.TaskState.Name(task.status.state).removeprefix("TASK_STATE_")
    return [state.lower().replace("_", "-"), text]


async def main(url: str) -> dict[str, Any]:
    streaming = await create_client(url, ClientConfig(streaming=True))
    waiting = await create_client(url, ClientConfig(streaming=False))
    hasty = await create_client(url, ClientConfig(streaming=False, polling=True))

    async def send(client: Any, text: str, task: Any = None) -> Any:
        return [event async for event in client.send_message(request(text, task))][-1].task

    done, question = await send(waiting, "one two"), await send(waiting, "ask")
    events = [event async for event in streaming.send_message(request("a b c"))]
    endless = await send(hasty, "forever")
    followed = streaming.subscribe(pb.SubscribeToTaskRequest(id=endless.id))
    await anext(followed)
    heard: dict[str, Any] = {
        "send": summary(done),
        "get": summary(await waiting.get_task(pb.GetTaskRequest(id=done.id))),
        "question": summary(question),
        "reply": summary(await send(waiting, "blue", question)),
        "chunks": [part.text for event in events for part in event.artifact_update.artifact.parts],
        "cancel": summary(await waiting.cancel_task(pb.CancelTaskRequest(id=endless.id))),
        "followed": [
            e.status_update.status.state == pb.TASK_STATE_CANCELED async for e in followed
        ],
    }
    try:
        await waiting.get_task(pb.GetTaskRequest(id="absent"))
    except TaskNotFoundError:
        heard["absent"] = -32001
    return heard


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(sys.argv[1]))))
