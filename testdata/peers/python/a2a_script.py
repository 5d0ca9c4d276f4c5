"""What the two A2A agents do with a message, whichever SDK they are written on."""

import asyncio
import json
import socket
from collections.abc import Callable
from typing import Any

import uvicorn

PREFIX = "/t/x"


async def act(text: str, updater: Any, part: Callable[[str], Any]) -> None:
    """`ask` asks a question and `forever` never ends. Anything else comes back word by word."""
    if text == "ask":
        await updater.requires_input(updater.new_agent_message([part("which one?")]))
        return
    await updater.start_work()
    if text == "forever":
        await asyncio.Event().wait()
    words = text.split()
    for index, word in enumerate(words):
        await updater.add_artifact(
            [part(f"<{word}>")],
            artifact_id="answer",
            append=index > 0,
            last_chunk=index == len(words) - 1,
        )
    await updater.complete()


def serve(build_app: Callable[[str], Any], **about: str) -> None:
    """Prints the agent's URL and `about`, once connections to it will be accepted."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}{PREFIX}/"
    server = uvicorn.Server(uvicorn.Config(build_app(url), log_level="error"))
    print(json.dumps({"url": url, **about}), flush=True)
    server.run([listener])
