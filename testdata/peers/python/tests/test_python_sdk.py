"""The published Python SDK, unmodified, beside ours on `meshling dev mesh`."""

import json
import sys

import pytest
from agent_mesh.identity import Identity

from processes import HERE, runner, wait_until

BOTH_WAYS = pytest.mark.parametrize(("first", "second"), [("rust", "python"), ("python", "rust")])


def test_both_runners_find_and_call_calc_with_the_same_replies(mesh):
    calc = {"addr": mesh.provider, "service": "mcp://calc"}

    def script(member):
        assert member.ok("sync")["banned"] == []
        return [
            {name: member.ready[name] for name in ["routers", "direct_addresses", "trusted_keys"]},
            sorted(member.ready),
            member.ok("discover", name="calc"),
            member.ok("discover", type="mcp"),
            member.ok("discover", type="a2a", name="agent"),
            member.ok("auth", addr=mesh.provider),
            member.ok("tools", **calc),
            member.ok("call", **calc, tool="add", args={"a": 2, "b": 3}),
            member.ok("call", **calc, tool="add", args={"a": "two"}),
            member.ok("tools", addr=mesh.provider),
            member.ok("call", addr=mesh.provider, tool="list_local_services"),
            member.ok("tools", addr=mesh.provider, service="system://mesh.catalog"),
            member.ask("tools", addr=mesh.provider, service="mcp://absent")["ok"],
            member.ask("tools", **calc, required_labels={"region": "eu"})["ok"],
            member.ask("peers"),
            member.tell("not json")["ok"],
        ]

    python, rust = script(mesh.join("python")), script(mesh.join("rust"))
    assert rust == python
    assert python[2]["providers"][0]["peer_id"] == mesh.provider
    assert (python[7]["text"], python[8]["is_error"]) == (["5"], True)
    assert json.loads(python[10]["text"][0])[0]["name"] == "calc"
    assert python[12:14] == [False, False]


@BOTH_WAYS
def test_each_calls_the_other_by_peer_id_through_the_relay(mesh, first, second):
    caller, agent = mesh.join(first), mesh.join(second, sdk_labels="region=eu")
    assert agent.ready["direct_addresses"] == []
    to_agent = {"addr": agent.peer_id, "service": "a2a://agent", "path": "/tasks/1?q=2"}
    assert not caller.ask("http", **to_agent)["ok"], "nothing is served by default"
    agent.ok("accept")

    reply = caller.ok("http", **to_agent, method="POST", body="x" * 1_000_000)
    seen = {"sdk": second, "peer": caller.peer_id, "method": "POST", "path": "/tasks/1"}
    assert (reply["status"], json.loads(reply["body"])) == (200, seen)
    assert caller.ok("auth", addr=agent.ready["relay_addresses"][0])["labels"] == {"region": "eu"}
    assert agent.ask("peers")["authenticated_peers"] == [caller.peer_id]

    reply = caller.ok("http", **{**to_agent, "service": "a2a://other"})
    assert (reply["status"], reply["body"]) == (404, "Service not found\n")
    assert not caller.ask("tools", addr=agent.peer_id)["ok"], "neither serves MCP"


@BOTH_WAYS
def test_each_resumes_the_others_state_directory(mesh, first, second, tmp_path):
    enrolled = mesh.start(runner(first, "enroll"), "shared")
    assert enrolled.ready["reloaded_peer_id"] == enrolled.peer_id
    assert enrolled.child.wait() == 0
    saved = (tmp_path / "shared/credential.json").read_text()

    # With no usable token, joining can only succeed by resuming.
    (tmp_path / "spent").write_text("mesh-bt-unknown")
    spent = {"bootstrap_token_path": str(tmp_path / "spent")}
    resumed = mesh.join(second, "shared", **spent)
    assert resumed.peer_id == enrolled.peer_id
    assert resumed.ready["biscuit"] == enrolled.ready["refreshed_biscuit"]
    resumed.ok("call", addr=mesh.provider, service="mcp://calc", tool="echo", args={"message": "x"})
    resumed.quit()

    # A refresh by the second writes the same file as the first did, but for the new token.
    refreshed = mesh.start(runner(second, "enroll"), "shared", **spent)
    assert sorted(refreshed.ready) == sorted(enrolled.ready)
    rewritten = (tmp_path / "shared/credential.json").read_text()
    lasting = [
        [line for line in text.split("\n") if "biscuit" not in line and "expire_time" not in line]
        for text in [saved, rewritten]
    ]
    assert lasting[0] == lasting[1] and saved != rewritten
    assert mesh.join(first, "shared", **spent).peer_id == enrolled.peer_id


def test_python_accepts_a_token_that_we_narrowed_and_sealed(mesh):
    rust, python = mesh.join("rust"), mesh.join("python")
    python.ok("accept")

    def status(service):
        token = rust.ok("attenuate", services=[service], seal=True)["token"]
        call = {"addr": python.peer_id, "service": "a2a://agent", "path": "/x", "token": token}
        return rust.ok("http", **call)["status"]

    assert (status("a2a://agent"), status("a2a://other")) == (200, 403)


def test_we_accept_a_token_that_python_narrowed_and_sealed(mesh):
    rust = mesh.join("rust")
    rust.ok("accept")
    script = [sys.executable, str(HERE / "narrowed_caller.py"), mesh.provider, rust.peer_id]
    results = mesh.start(script).ready
    assert "task authorization denied" in results.pop("echo")
    assert results == {"add": ["5"], "GET": 200, "POST": 403}


@pytest.mark.parametrize("sdk", ["python", "rust"])
def test_an_operator_approves_an_enrollment(start_mesh, sdk, tmp_path):
    mesh, identity = start_mesh("--manual-approval"), Identity.generate()
    (tmp_path / "known").mkdir()
    (tmp_path / "known/identity.key").write_bytes(identity.to_libp2p_private_key())
    member = mesh.start(runner(sdk), "known")
    wait_until(lambda: mesh.process.tell(f"approve {identity.peer_id}")["ok"])
    assert member.peer_id == identity.peer_id


def test_python_evaluates_the_rules_and_tokens_of_a_narrow_policy(start_mesh, tmp_path):
    role = {
        "name": "mesh:role:node",
        "allowed_services": ["a2a://agent", "mcp://*.corp"],
        "allowed_targets": ["node:*"],
        "allowed_publish": ["a2a://agent"],
        "http": [{"service": "a2a://agent", "methods": ["GET"], "paths": ["/a", "/b/*"]}],
        "custom_datalog": ['team("blue");', "known($n) <- node($n)"],
    }
    binding = {"role": "auditor", "members": ["email:*@example.com", "group:audit"]}
    (tmp_path / "policy.json").write_text(json.dumps({"roles": [role], "bindings": [binding]}))
    mesh = start_mesh("--policy", str(tmp_path / "policy.json"))
    members = [mesh.join("python"), mesh.join("rust")]
    for member in members:
        member.ok("accept")

    requests = [("GET", "/a"), ("GET", "/b/c"), ("GET", "/c"), ("POST", "/a")]
    for caller, agent in [members, members[::-1]]:
        to_agent = {"addr": agent.peer_id, "service": "a2a://agent"}
        replies = [caller.ok("http", **to_agent, method=m, path=p) for m, p in requests]
        assert [reply["status"] for reply in replies] == [200, 200, 403, 403]
        assert not caller.ask("tools", addr=mesh.provider, service="mcp://calc")["ok"]


def test_python_follows_the_dev_meshs_bans_rotations_and_drains(start_mesh):
    mesh = start_mesh("--routers", "2")
    python, other = mesh.join("python", sdk_router_count="1"), mesh.join("rust")

    # Python subscribes a moment after it has joined, and there is no way to ask when.
    def is_banned():
        mesh.operate(f"ban {other.peer_id}")
        return python.ok("banned")["banned"] == [other.peer_id]

    wait_until(is_banned)
    mesh.operate(f"unban {other.peer_id}")
    wait_until(lambda: python.ok("banned")["banned"] == [])

    mesh.operate("rotate")
    synced = python.ok("sync")
    assert len(synced["trusted_keys"]) == 2 and synced["biscuit"] != python.ready["biscuit"]

    held = python.ready["routers"][0]["peer_id"]
    mesh.operate(f"drain {held}")
    wait_until(lambda: python.ok("routers")["routers"] not in ([], [held]))
    assert python.ok("routers")["go_away_received"] == {"DRAINING": 1}
