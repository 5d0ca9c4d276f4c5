"""The least that an MCP harness can do: write a line, read a line, and parse it."""

import json
import subprocess
from functools import partial
from typing import Any

from bench_peer import ADD, median_of


class Harness:
    def __init__(self, command: list[str], prefix: str = "") -> None:
        self.child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 16
        )
        self.prefix, self.last_id = prefix, 0
        client = {"name": "bench", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")
        self.request("tools/list")

    def send(self, **message: Any) -> None:
        assert self.child.stdin
        self.child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.child.stdin.flush()

    def request(self, method: str, **params: Any) -> Any:
        assert self.child.stdout
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        while "method" in (answer := json.loads(self.child.stdout.readline())):
            pass
        return answer["result"]

    def call(self, tool: str) -> None:
        result = self.request("tools/call", name=self.prefix + tool, arguments=ADD)
        if tool == "add":
            assert result["content"][0]["text"] == "5"
        else:
            assert len(result["structuredContent"]["rows"]) == 5200

    def time(self, tool: str, count: int) -> float:
        return median_of([partial(self.call, tool)] * count)
