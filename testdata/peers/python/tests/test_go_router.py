"""Rust, Python, Go and JS members on routers that run go-libp2p."""

import base64
import itertools
import json
import os
import subprocess
import time

import pytest
from agent_mesh._proto import agentmesh_pb2 as pb
from agent_mesh.tar import encode_tar_block_payload
from biscuit_auth import Algorithm, Biscuit, PublicKey

from authz_cases import CALLER
from go_routers import LISTEN, QUIC, TCP, go_router, subscribed
from processes import HERE, Process, meshling, runner, wait_until

EVERY_TRANSPORT = pytest.mark.parametrize("transport", LISTEN)


@pytest.fixture
def mesh(start_mesh):
    return start_mesh("--routers", "0")


def agent(mesh, sdk, **settings):
    member = mesh.join(sdk, **settings)
    member.ok("accept")
    return member


def ask(caller, callee, path="/x", **members):
    return caller.ask("http", addr=callee.peer_id, service="a2a://agent", path=path, **members)


@EVERY_TRANSPORT
def test_every_member_calls_every_other(mesh, transport):
    router = go_router(mesh, transport)
    members = {sdk: agent(mesh, sdk) for sdk in ["rust", "python", "go"]}
    rust, python, go = members.values()
    assert go.ready["reservation"] == {"addresses": 0, "seconds": 3600}
    dialed = router.ready["addresses"][0]
    assert rust.ready["routers"][0]["addr"] == go.ready["routers"][0]["addr"] == dialed
    assert ("quic" in dialed, dialed.count("/ws/")) == (transport == "quic", transport == "ws")
    assert rust.ready["relay_addresses"] == [f"{dialed}/p2p-circuit/p2p/{rust.peer_id}"]

    for (_, caller), (sdk, callee) in itertools.permutations(members.items(), 2):
        assert caller.ok("auth", addr=callee.peer_id)["peer_id"] == callee.peer_id
        reply = ask(caller, callee, method="POST", body="x" * 100_000)
        seen = {"sdk": sdk, "peer": caller.peer_id, "method": "POST", "path": "/x"}
        assert json.loads(reply["body"]) == seen

    calc = {"addr": go.peer_id, "service": "mcp://calc"}
    for caller in [rust, python]:
        assert caller.ok("discover", name="calc")["providers"][0]["peer_id"] == go.peer_id
        assert caller.ok("call", **calc, tool="add", args={"a": 2, "b": 3})["text"] == ["5"]
    assert rust.ok("tools", **calc)["tools"] == ["add", "echo"]
    assert not rust.ask("tools", addr=go.peer_id, service="mcp://absent")["ok"]

    narrowed = rust.ok("attenuate", services=["a2a://agent"], seal=True)["token"]
    assert ask(rust, go, token=narrowed)["status"] == 200
    assert ask(rust, go, token=python.ready["biscuit"])["status"] == 403


@pytest.mark.parametrize("calling", ["rust", "go"])
@pytest.mark.parametrize("transport", ["tcp", "quic"])
def test_http_bodies_pass_between_go_and_us(mesh, calling, transport):
    go_router(mesh, transport)
    rust = mesh.join("rust")
    # With QUIC, the bodies go over the direct connection that hole punching makes.
    punching = {"hole_punching": "1", "sdk_listen_addrs": QUIC} if transport == "quic" else {}
    go = mesh.join("go", **punching)
    rust.ok("accept", target=go.ready["backend"])
    caller, callee = (rust, go) if calling == "rust" else (go, rust)
    caller.ok("auth", addr=callee.peer_id)
    if punching:
        wait_until(
            lambda: any(
                "circuit" not in address
                for address in go.ok("connections", addr=rust.peer_id)["addresses"]
            )
        )

    large = "y" * 3_000_000
    post = {"path": "/chunked", "method": "POST", "body": large}
    assert ask(caller, callee, **post, chunked=True)["body"] == "[chunked]" + large
    expecting = ask(caller, callee, **post, headers={"Expect": "100-continue"})
    assert expecting["body"] == "[]" + large and expecting.get("continued", True)

    head = ask(caller, callee, "/sized/7", method="HEAD")
    assert (head["status"], head["headers"]["content-length"], head["body"]) == (200, "7", "")

    # The stream never ends, so this is what arrived first, and hanging up must reach its source.
    assert ask(caller, callee, "/events", first_chunk=True)["body"] == "data: first\n\n"
    go.ok("cancelled")

    assert not ask(caller, callee, "/cut")["ok"]
    assert ask(caller, callee, "/unframed/end")["body"] == "all of it"
    if calling == "rust":
        assert not ask(caller, callee, "/unframed/reset")["ok"]


def test_gos_mcp_client_calls_our_provider(start_mesh):
    mesh = start_mesh()
    calc = {"addr": mesh.provider, "service": "mcp://calc"}
    assert mesh.join("go").ok("call", **calc, tool="add", args={"a": 2, "b": 3})["text"] == ["5"]


def test_we_authorize_tokens_that_go_minted_narrowed_and_sealed():
    rule = pb.TaskRule(allowed_services=["mcp://a"])
    task = encode_tar_block_payload(pb.TaskAuthorizationRule(rules=[rule]))
    minted = Process([os.environ["GO_PEER"], "mint", CALLER, task]).ready
    assert base64.b64decode(minted["sealed"]) != base64.b64decode(minted["narrowed"])

    def allowed(token, name):
        case = {"biscuit": minted[token], "peer_id": CALLER, "trusted_keys": [minted["key"]]}
        request = json.dumps({**case, "target_service": f"mcp://{name}"})
        return subprocess.run(meshling("authz", "check"), input=request, text=True).returncode == 0

    verdicts = {token: [n for n in "abc" if allowed(token, n)] for token in sorted(minted)[1:]}
    assert verdicts == {"plain": ["a", "b"], "narrowed": ["a"], "sealed": ["a"]}


def test_small_calls_outlast_a_byte_limit_and_a_large_reply_names_it(mesh):
    go_router(mesh, circuit_bytes=str(128 * 1024))
    rust, go = mesh.join("rust"), mesh.join("go")
    echo = {"addr": go.peer_id, "service": "mcp://calc", "tool": "echo"}
    for _ in range(100):
        assert len(ask(rust, go, "/sized/4096")["body"]) == 4096
    for _ in range(100):
        assert rust.ok("call", **echo, args={"message": "z" * 4096})["text"] == ["z" * 4096]

    limit = "the relay's limit of 131072 bytes"
    assert limit in ask(rust, go, f"/sized/{1 << 20}")["error"]
    assert limit in rust.ask("call", **echo, args={"message": "z" * (1 << 20)})["error"]
    assert ask(rust, go)["status"] == 200


def test_a_burst_of_handshakes_stays_within_gos_limit(mesh):
    go_router(mesh)
    rust, go = mesh.join("rust"), mesh.join("go")
    for _ in range(20):
        rust.ok("auth", addr=go.peer_id)


def test_a_reservation_is_renewed_on_the_open_connection(mesh):
    router = go_router(mesh, reservation_seconds="4")
    rust, go = agent(mesh, "rust"), mesh.join("go")
    # Go's relay has no clock to inject, and sweeps lapsed reservations only once a minute.
    wait_until(lambda: router.ok("status")["reservations"][rust.peer_id] >= 3)
    assert router.ok("status")["handshakes"][rust.peer_id] == 1
    assert ask(go, rust)["status"] == 200


def test_a_ban_is_enforced(mesh, report):
    router = go_router(mesh)
    rust, banned = agent(mesh, "rust", sdk_listen_addrs=TCP), mesh.join("python")
    # A direct connection, which the router cannot cut for us.
    direct = {"addr": rust.ready["direct_addresses"][0], "service": "a2a://agent", "path": "/x"}
    assert banned.ok("http", **direct)["status"] == 200
    subscribed(router, rust)

    start = time.monotonic()
    mesh.operate(f"ban {banned.peer_id}")
    took = wait_until(lambda: rust.ok("banned")["banned"] == [banned.peer_id], start)
    report(f"through the Go router, a ban was enforced after {took * 1000:.0f} ms")
    assert not banned.ask("http", **direct)["ok"]

    mesh.operate(f"unban {banned.peer_id}")
    wait_until(lambda: rust.ok("banned")["banned"] == [])
    assert rust.ask("peers")["authenticated_peers"] == [banned.peer_id]


def test_a_rotation_leaves_us_on_the_new_key_and_reachable(mesh, report):
    router = go_router(mesh)
    rust = agent(mesh, "rust")
    subscribed(router, rust)

    start = time.monotonic()
    mesh.operate("rotate")
    took = wait_until(lambda: router.ok("status")["handshakes"][rust.peer_id] == 2, start)
    report(f"through the Go router, a rotation had us readmitted after {took * 1000:.0f} ms")

    synced = rust.ok("sync")
    new_key = [key for key in synced["trusted_keys"] if key not in rust.ready["trusted_keys"]]
    signer = PublicKey.from_bytes(bytes.fromhex(*new_key), Algorithm.Ed25519)
    assert rust.peer_id in Biscuit.from_bytes(
        base64.b64decode(synced["biscuit"]), signer
    ).block_source(0)
    assert not synced["refreshed"], "the event alone had caused the refresh"
    assert ask(mesh.join("go"), rust)["status"] == 200


def test_a_drain_moves_us_to_another_router(mesh, report):
    routers = {router.peer_id: router for router in [go_router(mesh), go_router(mesh)]}
    rust = agent(mesh, "rust", sdk_router_count="1")
    drained = routers.pop(rust.ready["routers"][0]["peer_id"])

    start = time.monotonic()
    drained.ok("drain")
    took = wait_until(lambda: rust.ok("routers")["routers"] == list(routers), start)
    report(f"a Go router's drain moved us after {took * 1000:.0f} ms")
    assert rust.ok("routers")["go_away_received"] == {"DRAINING": 1}
    assert ask(mesh.join("go"), rust)["status"] == 200


@pytest.mark.parametrize("transport", ["tcp", "quic"])
def test_a_router_that_restarts_at_a_new_address_is_rejoined(mesh, transport, report):
    router = go_router(mesh, transport, "router")
    rust = agent(mesh, "rust")

    start = time.monotonic()
    router.kill()
    moved = go_router(mesh, transport, "router")
    assert moved.peer_id == router.peer_id and moved.ready != router.ready
    circuit = f"{moved.ready['addresses'][0]}/p2p-circuit/p2p/{rust.peer_id}"
    took = wait_until(lambda: rust.ok("routers")["relay_addresses"] == [circuit], start)
    report(f"a Go router killed and restarted on {transport} was rejoined after {took:.1f} s")
    assert ask(mesh.join("go"), rust)["status"] == 200


def test_a_js_peer_with_only_websocket_and_noise_reaches_our_agent(mesh, tmp_path):
    router, rust = go_router(mesh, "ws"), agent(mesh, "rust")
    assert mesh.start(runner("rust", "enroll"), "js").child.wait() == 0
    arguments = [str(tmp_path / "js"), router.ready["addresses"][0], rust.peer_id]
    js = mesh.start(["node", str(HERE / "../js/caller.js"), *arguments])
    head, body = js.ready["response"].split("\r\n\r\n")
    assert (js.ready["security"], head.split()[1]) == ("/noise", "200")
    assert json.loads(body)["peer"] == js.peer_id
