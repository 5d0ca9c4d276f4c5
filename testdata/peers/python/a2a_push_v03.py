"""Has the agent at a URL push to the official A2A 0.3 client, and prints what that heard."""

import asyncio
import json
import sys
from typing import Any

from a2a.client import ClientConfig, ClientFactory
from a2a.client.helpers import create_text_message_object
from a2a.types import (
    GetTaskPushNotificationConfigParams,
    PushNotificationConfig,
    Task,
    TaskPushNotificationConfig,
)


async def main(url: str) -> dict[str, Any]:
    heard: asyncio.Future[dict[str, Any]] = asyncio.Future()

    async def receive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
        headers = dict(line.split(": ", 1) for line in lines[1:])
        task = Task.model_validate_json(await reader.readexactly(int(headers["content-length"])))
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        token = headers["x-a2a-notification-token"]
        if task.status.state != "input-required":
            heard.set_result({"state": task.status.state, "token": token})

    receiver = await asyncio.start_server(receive, "127.0.0.1", 0)
    client = await ClientFactory.connect(url, ClientConfig(streaming=False))

    async def send(text: str, task_id: str | None = None) -> Task:
        message = create_text_message_object(content=text)
        message.task_id = task_id
        event = await anext(client.send_message(message))
        assert isinstance(event, tuple)
        return event[0]

    question = await send("ask")
    hook = f"http://127.0.0.1:{receiver.sockets[0].getsockname()[1]}/"
    config = PushNotificationConfig(url=hook, token="sesame")
    stored = await client.set_task_callback(
        TaskPushNotificationConfig(task_id=question.id, push_notification_config=config)
    )
    kept = await client.get_task_callback(GetTaskPushNotificationConfigParams(id=question.id))
    await send("blue", question.id)
    return await heard | {"is_kept": kept == stored}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(sys.argv[1]))))
