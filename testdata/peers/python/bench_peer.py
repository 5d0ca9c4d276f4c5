"""The roles of the Rust `bench` program, on the published Python SDKs. Usage: member | direct."""

import base64
import json
import os
import statistics
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

ADD = {"a": 2, "b": 3}


def say(line: dict[str, Any]) -> None:
    print(json.dumps(line), flush=True)


def median_of(runs: list[Callable[[], object]]) -> float:
    times = []
    for run in runs:
        since = time.perf_counter()
        run()
        times.append(time.perf_counter() - since)
    return statistics.median(times) * 1e6


async def timed(count: int, once: Callable[[], Awaitable[None]]) -> float:
    await once()
    times = []
    for _ in range(count):
        since = time.perf_counter()
        await once()
        times.append(time.perf_counter() - since)
    return statistics.median(times) * 1e6


async def member() -> None:
    """The least that this SDK needs to be an A2A agent and client: no A2A library, and no tasks."""
    import trio
    from agent_mesh import AgentMesh, HTTPResponse

    headers = {"content-type": "application/json", "a2a-version": "1.0"}

    def message(role: str, text: str) -> dict[str, Any]:
        return {
            "message": {"messageId": str(uuid.uuid4()), "role": role, "parts": [{"text": text}]}
        }

    async def echo(request: Any, _: Any) -> Any:
        call = json.loads(request.body)
        result = message("ROLE_AGENT", f"echo: {call['params']['message']['parts'][0]['text']}")
        body = json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result})
        return HTTPResponse(status=200, headers=headers, body=body.encode())

    async def carry_out(session: Any, cmd: str, addr: str, count: int) -> float:
        async def send() -> None:
            call = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "SendMessage",
                "params": message("ROLE_USER", "hello"),
            }
            response = await session.request(
                addr, "a2a://agent", "/", method="POST", headers=headers, body=json.dumps(call)
            )
            assert (
                json.loads(response.text)["result"]["message"]["parts"][0]["text"] == "echo: hello"
            )

        async def call_tool() -> None:
            assert (await session.call_tool(addr, "mcp://calc", "add", ADD)).text == ["5"]

        if cmd != "held":
            return await timed(count, {"a2a": send, "mcp": call_tool}[cmd])
        async with session.open_mcp(addr, "mcp://calc") as (mcp, _):

            async def call_held() -> None:
                assert (await mcp.call_tool("add", ADD)).content[0].text == "5"

            return await timed(count, call_held)

    async def start(url: str, token_path: str, router: str, addr: str, **_: Any) -> float:
        since = time.perf_counter()
        new = AgentMesh.enroll(url, bootstrap_token_path=token_path)
        async with new.join(router_addresses=[router]) as session:
            assert (await session.call_tool(addr, "mcp://calc", "add", ADD)).text == ["5"]
            return time.perf_counter() - since

    mesh = AgentMesh.enroll(
        os.environ["AGENTMESH_CONTROL_PLANE_URL"],
        bootstrap_token_path=os.environ["AGENTMESH_BOOTSTRAP_TOKEN_PATH"],
        state_dir=os.environ["AGENTMESH_STATE_DIR"],
    )
    async with mesh.join() as session:
        await session.accept_a2a(echo)
        say({"peer_id": session.peer_id})
        while line := await trio.to_thread.run_sync(sys.stdin.readline):
            command = json.loads(line)
            work = start(**command) if command["cmd"] == "start" else carry_out(session, **command)
            say({"ok": True, "value": await work})


def authorize(case: dict[str, Any]) -> float:
    from agent_mesh.authorizer import AuthorizeRequest, ProviderAuthorizerOptions, authorize_caller

    keys, own = [bytes.fromhex(case["key"])], base64.b64decode(case["own"])
    options = ProviderAuthorizerOptions(lambda: keys, lambda: own, lambda: case["rules"])

    def run(token: bytes) -> Callable[[], object]:
        request = AuthorizeRequest(
            token, case["peer_id"], "a2a://agent", "/libp2p-http", "POST", "/"
        )
        return lambda: authorize_caller(request, options)

    return median_of([run(base64.b64decode(token)) for token in case["callers"]])


def direct() -> None:
    from swarmd_sdk import SwarmDRuntime

    runtime: Any = SwarmDRuntime()
    names = ["agent_id", "client_secret", "base_url", "token_url"]
    runtime.configure(**{name: os.environ[f"SWARMD_{name.upper()}"] for name in names})
    [server] = runtime.mcp.list_available()

    def call_tool() -> None:
        assert runtime.mcp.call_tool(server.mcp_server_id, "add", ADD)["content"][0]["text"] == "5"

    call_tool()
    say({"sdk": "python"})
    for line in sys.stdin:
        command = json.loads(line)
        is_swarmd = command["cmd"] == "swarmd"
        say(
            {
                "ok": True,
                "value": median_of([call_tool] * command["count"])
                if is_swarmd
                else authorize(command),
            }
        )


if __name__ == "__main__":
    # Each role imports only what it needs, since its start and its memory are measured.
    if sys.argv[1] == "member":
        import trio

        trio.run(member)
    else:
        direct()
