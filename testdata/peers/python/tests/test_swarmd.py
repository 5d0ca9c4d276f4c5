"""swarmd-sdk and our runtime side by side on `meshling dev swarmd`, and our agent's callers."""

import json
import os
import sys
import time

import httpx
import pytest
from swarmd_sdk import verify_webhook

from processes import HERE, meshling
from swarmd_cases import signed

RUNNERS = {
    "rust": [os.environ["SWARMD_RUNNER"]],
    "python": [sys.executable, str(HERE / "swarmd_runner.py")],
}
SETTINGS = ["agent_id", "client_secret", "base_url", "token_url", "webhook_secret"]


@pytest.fixture
def start(start):
    def with_settings(command, **settings):
        return start(command, {f"SWARMD_{name.upper()}": value for name, value in settings.items()})

    return with_settings


@pytest.fixture
def platform(start):
    return start(meshling("dev", "swarmd", "--json"))


def operate(platform, line):
    reply = platform.tell(line)
    assert reply["ok"], reply
    return reply["result"]


def test_one_script_gives_the_same_results_through_both_sdks(start, platform):
    def script(sdk):
        agent = start(RUNNERS[sdk], **platform.ready)
        stranger = start(RUNNERS[sdk], **{**platform.ready, "client_secret": "wrong"})
        results = {name: agent.ok(name) for name in ["subscriptions", "gateways", "refresh_card"]}
        results["servers"] = agent.ok("servers")
        calc = {"server": results["servers"]["result"][0][0]}
        add = {**calc, "tool": "add", "args": {"a": 2, "b": 3}}
        results |= {
            "tools": agent.ok("tools", **calc),
            "add": agent.ok("call", **add),
            "tool's error": agent.ok("call", **calc, tool="add"),
            "no such tool": agent.ok("call", **calc, tool="absent"),
            "ping": agent.ok("raw", **calc, method="ping"),
            "wrong secret": stranger.ok("subscriptions"),
        }
        operate(platform, "expire-tokens")
        results["after a 401"] = agent.ok("call", **add)
        operate(platform, "revoke calc")
        results["revoked"] = agent.ok("call", **add)
        operate(platform, "grant calc")
        return {name: reply["result"] for name, reply in results.items()}

    ours = script("rust")
    assert ours == script("python")
    assert ours["after a 401"]["structuredContent"] == {"sum": 5}
    assert (ours["revoked"], ours["subscriptions"][0]["name"]) == (
        ["McpNotSubscribedError"],
        "echo",
    )


@pytest.mark.parametrize("sdk", RUNNERS)
def test_a_webhook_that_we_signed_refreshes_the_catalogue(start, platform, sdk):
    agent = start(RUNNERS[sdk], **platform.ready)
    operate(platform, f"card {agent.ready['url']}/.well-known/agent-card.json")
    operate(platform, "revoke calc")
    assert agent.ok("catalog")["result"] == ["echo"]
    operate(platform, "grant calc")
    [[_, namespace]] = agent.ok("servers")["result"]
    assert agent.ok("catalog")["result"] == ["echo", f"{namespace}_add", f"{namespace}_echo"]


def test_both_answer_the_admin_routes_and_webhooks_that_python_signed_alike(start, platform):
    secret = platform.ready["webhook_secret"]
    credentials = {name: platform.ready[name] for name in SETTINGS}

    def script(sdk):
        url = start(RUNNERS[sdk], operator_token="op").ready["url"] + "/admin"
        http = httpx.Client(base_url=url, headers={"Authorization": "Bearer op"}, trust_env=False)

        def webhook(event, age=0, key=secret):
            body = json.dumps({"event": event}).encode()
            headers = signed(int(time.time()) - age, body, key) | {"X-Swarmd-Event-Type": event}
            if (age, key) == (0, secret):
                verify_webhook(headers, body, secret)
            return http.post("/webhook", content=body, headers=headers)

        replies = [
            http.get("/status"),
            http.post("/refresh"),
            webhook("AGENT_LIFECYCLE"),
            http.post("/configure", json={"agent_id": 1}),
            http.post("/configure", json={"agent_id": "a", "client_secret": "b"}),
            http.post("/configure", json={**credentials, "webhook_secret": None}),
            webhook("AGENT_LIFECYCLE"),
            http.post("/configure", json=credentials),
            http.get("/status"),
            http.post("/refresh"),
            webhook("SUBSCRIPTION_CHANGED"),
            webhook("SOMETHING_NEW"),
            webhook("AGENT_LIFECYCLE", age=400),
            webhook("AGENT_LIFECYCLE", key="other"),
        ]
        return [(r.status_code, r.json() if r.is_success else list(r.json())) for r in replies]

    ours = script("rust")
    assert ours == script("python")
    assert [status for status, _ in ours if status != 200] == [409, 409, 422, 400, 503, 401, 401]


def test_official_servers_answer_us_through_the_relay(start, platform):
    words = start([sys.executable, str(HERE / "mcp_server.py")])
    old = start([os.environ["PYTHON_A2A_0_3"], str(HERE / "a2a_agent_v03.py")])
    for line in [f"add-mcp words {words.ready['url']}", f"add-agent old {old.ready['url']}"]:
        operate(platform, line)
        operate(platform, f"grant {line.split()[1]}")

    rust = start(RUNNERS["rust"], **platform.ready)
    server = rust.ok("servers")["result"][1][0]
    for _ in range(3):
        shouted = rust.ok("call", server=server, tool="shout", args={"text": "hi"})["result"]
        assert shouted["content"][0]["text"] == "HI"
    assert rust.ok("ask", agent="old", text="a b")["result"] == "<a><b>"
    relayed = [call["relayed"] for call in operate(platform, "calls")]
    assert relayed.count(["words", "initialize"]) == 1


@pytest.mark.parametrize(
    "client",
    [[sys.executable, "a2a_client.py"], [os.environ["PYTHON_A2A_0_3"], "a2a_client_v03.py"]],
    ids=["1.0", "0.3"],
)
def test_the_official_clients_talk_to_our_agent(start, client):
    url = start(RUNNERS["rust"]).ready["url"]
    assert start([client[0], str(HERE / client[1]), url]).ready == {
        "send": ["completed", "<one><two>"],
        "get": ["completed", "<one><two>"],
        "question": ["input-required", "which one?"],
        "reply": ["completed", "<blue>"],
        "chunks": ["<a>", "<b>", "<c>"],
        "cancel": ["canceled", ""],
        "followed": [True],
        "absent": -32001,
    }
