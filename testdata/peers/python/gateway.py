"""`meshling mcp` in front of some servers, and the plainest possible client for it."""

import itertools
import json
import socket
from pathlib import Path
from typing import Any

from processes import Process, meshling


def workspace(folder: Path, **servers: list[str] | str) -> str:
    """Writes a workspace in which each server is a command or a URL, and returns its folder."""
    entries = [
        {"id": name, "transport": "http", "endpoint": place}
        if isinstance(place, str)
        else {"id": name, "transport": "stdio", "command": place}
        for name, place in servers.items()
    ]
    head = {"apiVersion": "swarmkit/v1", "kind": "Workspace", "metadata": {"id": "w", "name": "W"}}
    folder.mkdir(exist_ok=True)
    (folder / "workspace.yaml").write_text(json.dumps({**head, "mcp_servers": entries}))
    return str(folder)


def gateway(folder: Path, **servers: list[str] | str) -> list[str]:
    return meshling("mcp", "--deadline", "50s", "--workspace", workspace(folder, **servers))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        return int(vacant.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class PlainClient:
    """One request at a time, on a process's stdio."""

    def __init__(self, process: Process) -> None:
        self.process, self.ids = process, itertools.count(1)
        client = {"name": "plain", "version": "1"}
        self.opened = self.request(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        self.send(method="notifications/initialized")

    def send(self, **message: Any) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.child.stdin, flush=True)

    def request(self, method: str, **params: Any) -> Any:
        self.send(id=next(self.ids), method=method, params=params)
        while "method" in (answer := self.process.read()):
            pass
        assert "result" in answer, answer
        return answer["result"]

    def text(self, tool: str, **arguments: Any) -> str:
        result = self.request("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return str(result["content"][0]["text"])
