"""Our members beside a Go peer that keeps a Go node's limits, on a strict development mesh."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_mesh._proto import agentmesh_pb2 as pb
from agent_mesh.tar import encode_tar_block_payload
from mcp import Client

from harness import transport
from processes import HERE, Process, meshling, runner, wait_until

EVERYTHING = HERE / "../js/node_modules/@modelcontextprotocol/server-everything/dist/index.js"


@pytest.fixture
def mesh(start_mesh):
    return start_mesh("--strict")


@pytest.fixture
def go(mesh, monkeypatch):
    monkeypatch.setenv("GO_PEER_ROUTER", mesh.process.ready["router_addresses"][1])
    return mesh.join("go")


class Harness:
    """A member that serves the Go peer's mcp://work on stdio."""

    def __init__(self, mesh, name, *arguments):
        command = meshling("mcp", "--only", "mcp://work", *arguments)
        self.process = Process(command, mesh.environment(name))
        mesh.started.append(self.process)
        client = {"name": "test", "version": "1"}
        self.send(0, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        assert "result" in self.read()
        self.write(method="notifications/initialized")

    def write(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.child.stdin, flush=True)

    def send(self, id, method, **params):
        self.write(id=id, method=method, params=params)

    def start(self, tool, id=1):
        self.send(id, "tools/call", name=tool, arguments={})

    def read(self):
        while "method" in (answer := self.process.read()):
            pass
        return answer

    def text(self):
        answer = self.read()
        return answer["result"]["content"][0]["text"] if "result" in answer else answer["error"]

    def call(self, tool):
        self.start(tool)
        return self.text()


def test_forty_members_that_have_called_once_lock_nobody_out(mesh, go, report):
    def call_once(number):
        return Harness(mesh, f"member-{number}").call("count")

    with ThreadPoolExecutor(40) as members:
        assert list(members.map(call_once, range(40))) == ["1"] * 40
    took = wait_until(lambda: go.ok("limits")["open"] == 0)
    limits = go.ok("limits")
    report(
        f"40 members called a Go node at once, with {limits['turned_away']} waits for room, "
        f"and had closed their streams {took:.1f} s later"
    )

    # This client does not try again, so it needs a free stream at once.
    python = mesh.join("python")
    python.ok("sync")
    assert python.ok("call", addr=go.peer_id, service="mcp://work", tool="count")["text"] == ["1"]


def test_a_quick_call_passes_slow_ones(mesh, go):
    harness, slow = Harness(mesh, "caller"), 6
    for number in range(slow):
        harness.start("wait", id=10 + number)
        go.ok("waiting")
    assert harness.call("count") == "1"
    for _ in range(slow):
        go.ok("release")
        assert harness.text() == "released"


def test_two_hundred_calls_at_once_all_succeed_and_none_is_rate_limited(mesh, go):
    harness = Harness(mesh, "caller")
    for number in range(200):
        harness.start("count", id=number)
    assert all(harness.text().isdigit() for _ in range(200))
    limits = go.ok("limits")
    assert (limits["rate_limited"], limits["turned_away"]) == (0, 0) and limits["most_open"] <= 8


def test_requests_and_new_streams_are_paced_below_the_limit_that_others_meet(mesh, go):
    rust = mesh.join("rust")
    request = {"addr": go.peer_id, "service": "a2a://agent", "path": "/x"}
    for _ in range(40):
        assert rust.ok("http", **request)["status"] == 200
        narrowed = rust.ok("attenuate", services=["mcp://work"])["token"]
        rust.ok("call", addr=go.peer_id, service="mcp://work", tool="count", token=narrowed)
    assert go.ok("limits")["rate_limited"] == 0

    unpaced = mesh.start(runner("go"))
    wait_until(lambda: unpaced.ok("http", **request)["status"] == 429)


def test_a_backends_failure_and_a_cancelled_call_cost_only_their_own_streams(mesh, go):
    harness = Harness(mesh, "caller")
    harness.start("wait", id=7)
    go.ok("waiting")
    assert "outcome unknown" in str(harness.call("fail"))
    go.ok("release")
    assert harness.text() == "released"

    harness.start("wait", id=8)
    go.ok("waiting")
    harness.write(method="notifications/cancelled", params={"requestId": 8})
    assert all(harness.call("count").isdigit() for _ in range(5))


def test_a_stateful_caller_keeps_its_session_and_is_told_when_it_is_lost(mesh, go):
    held = Harness(mesh, "held", "--stateful", "mcp://work")
    plain = Harness(mesh, "plain")
    assert [held.call("count"), plain.call("count")] == ["1", "1"]
    wait_until(lambda: go.ok("limits")["open"] == 1)
    assert [held.call("count"), plain.call("count")] == ["2", "1"]

    assert "outcome unknown" in str(held.call("fail"))
    assert "session was replaced" in str(held.call("count"))
    assert held.call("count") == "1"


def test_gos_stock_http_client_calls_our_tools_and_each_is_authorized(mesh, go):
    calc = {"addr": mesh.provider, "service": "mcp://calc"}
    assert go.ok("call_over_http", **calc, tool="add", args={"a": 2, "b": 3})["text"] == ["5"]

    rule = pb.TaskRule(
        allowed_services=["mcp://calc"], operation=pb.TaskOperation(allowed_tools=["add"])
    )
    task = encode_tar_block_payload(pb.TaskAuthorizationRule(rules=[rule]))
    calc["headers"] = {"X-Mesh-Biscuit": go.ok("narrow", body=task)["token"]}
    assert go.ok("call_over_http", **calc, tool="add", args={"a": 2, "b": 3})["text"] == ["5"]
    assert "Forbidden" in go.ask("call_over_http", **calc, tool="echo", args={})["error"]


@pytest.mark.parametrize("service", ["mcp://wrok", "a2a://work"])
def test_holding_a_session_with_what_is_not_served_is_a_mistake(mesh, service):
    command = meshling("mcp", "--only", "mcp://work", "--stateful", service)
    ended = subprocess.run(command, env=mesh.environment("x"), capture_output=True, input=b"")
    assert ended.returncode == 2 and service.encode() in ended.stderr


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_pythons_stock_client_calls_a_published_server_through_public_ingress(mesh, mode):
    expose = meshling("expose", "mcp://all", "--public", "edge", "--json", "--", "node")
    url = mesh.start([*expose, str(EVERYTHING)]).ready["public_url"]
    caller = mesh.join("rust")
    token = caller.ok("attenuate", services=["mcp://all"], tools=["echo"])["token"]

    async def call(tool, **arguments):
        async with Client(transport(url, token), mode=mode) as client:
            assert len((await client.list_tools()).tools) > 5
            return (await client.call_tool(tool, arguments)).content[0].text

    assert asyncio.run(call("echo", message="hi")) == "Echo: hi"
    with pytest.raises(ExceptionGroup):
        asyncio.run(call("get-sum", a=1, b=2))
