"""What a Rust member announces, as the Python SDK and the MCP Go SDK find it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from processes import HERE, meshling, wait_until

EVERYTHING = HERE / "../js/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
LONG = "trigger-long-running-operation"


@pytest.fixture
def mesh(start_mesh):
    return start_mesh()


def start_member(mesh, command, name):
    return mesh.start(command, state_dir=str(mesh.folder / name))


def find(member, kind, name):
    def providers():
        return member.ok("discover", type=kind, name=name)["providers"]

    wait_until(providers)
    return providers()[0]["peer_id"]


def test_python_and_go_find_and_call_the_guides_agent_and_tool(mesh):
    for example in ["named_agent", "named_tool"]:
        program = Path(os.environ["MESHLING"]).parent / "examples" / example
        start_member(mesh, [str(program)], example)
    python = mesh.join("python")
    python.ok("sync")
    agent, tool = find(python, "a2a", "shouter"), find(python, "mcp", "greeter")

    def catalog(peer):
        listed = python.ok(
            "call", addr=peer, service="system://mesh.catalog", tool="list_local_services"
        )
        return json.loads(listed["text"][0])

    assert catalog(agent) == [{"type": 3, "name": "shouter"}]
    assert catalog(tool) == [{"type": 1, "name": "greeter"}]

    to_agent = {"addr": agent, "service": "a2a://shouter"}
    card = json.loads(python.ok("http", **to_agent)["body"])
    assert card["supportedInterfaces"][0]["url"] == f"http://mesh/mesh/{agent}/a2a/shouter"
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    headers = {"content-type": "application/json"}
    reply = python.ok("http", **to_agent, method="POST", headers=headers, body=json.dumps(call))
    assert json.loads(reply["body"])["result"]["task"]["artifacts"][0]["parts"] == [{"text": "HI"}]

    greet = {"addr": tool, "service": "mcp://greeter", "tool": "greet", "args": {"name": "you"}}
    for caller in [python, mesh.join("go")]:
        assert caller.ok("call", **greet)["text"] == ["hello, you"]


def test_an_exposed_stdio_server_serves_callers_at_once_and_apart(mesh, tmp_path):
    # Each process keeps a copy of what it is sent.
    server = ["sh", "-c", 'tee "$0/$X_PEER_ID.heard" | node "$1"', str(tmp_path), str(EVERYTHING)]
    command = meshling("expose", "mcp://everything", "--announce", "--json", "--", *server)
    exposed = start_member(mesh, ["env", "X_MESH_PRINCIPAL=the-operator", *command], "exposed")
    rust, go = mesh.join("rust"), mesh.join("go")
    everything = {"addr": find(rust, "mcp", "everything"), "service": "mcp://everything"}
    assert everything["addr"] == exposed.peer_id

    python = mesh.start([sys.executable, str(HERE / "long_caller.py"), exposed.peer_id, "8"])
    assert python.ready == {"started": True}
    followed = rust.ok(
        "call", **everything, tool=LONG, args={"duration": 1, "steps": 3}, progress=True
    )
    assert followed["progress"] == [[1, 3], [2, 3], [3, 3]]
    assert not rust.ask("call", **everything, tool=LONG, args={"duration": 600}, timeout_ms=500)[
        "ok"
    ]
    assert go.ok("call", **everything, tool="echo", args={"message": "go"})["text"] == ["Echo: go"]
    inherited = rust.ok("call", **everything, tool="get-env")["text"][0]
    assert "AGENTMESH_" not in inherited
    assert "the-operator" not in inherited
    assert python.read() == {"progress": [[n, 8] for n in range(1, 9)], "after": "Echo: python"}

    heard = [
        [json.loads(line) for line in path.read_text().splitlines()]
        for path in tmp_path.glob("12D*.heard")
    ]
    cancelled = []
    for messages in heard:
        assert [message["method"] for message in messages].count("initialize") == 1
        calls = {m["id"]: m["params"] for m in messages if m["method"] == "tools/call"}
        notices = [m["params"] for m in messages if m["method"] == "notifications/cancelled"]
        cancelled += [calls[notice["requestId"]]["arguments"]["duration"] for notice in notices]
    assert (len(heard), cancelled) == (3, [600, 600])

    exposed.child.terminate()
    assert exposed.child.wait(30) == 0
    assert rust.ok("discover", name="everything")["providers"] == []
    wait_until(
        lambda: (
            subprocess.run(["pgrep", "-f", str(EVERYTHING)], stdout=subprocess.DEVNULL).returncode
            == 1
        )
    )


def test_an_exposed_http_server_serves_python_and_is_withdrawn_when_it_stops(mesh, start):
    server = start([sys.executable, str(HERE / "mcp_server.py")])
    command = meshling(
        "expose", "mcp://words", "--announce", "--json", "--forward", server.ready["url"]
    )
    exposed, python = start_member(mesh, command, "exposed"), mesh.join("python")
    python.ok("sync")
    shout = {"addr": find(python, "mcp", "words"), "service": "mcp://words", "tool": "shout"}
    assert shout["addr"] == exposed.peer_id
    assert python.ok("call", **shout, args={"text": "hi"})["text"] == ["HI"]

    server.kill()
    wait_until(lambda: python.ok("discover", name="words")["providers"] == [])
