"""`meshling mcp`, to the official MCP and OpenAI clients and the conformance suite."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest

from processes import HERE, meshling

JS = HERE.parent / "js"
HARNESSES = {
    "python": [sys.executable, str(HERE / "harness.py"), "auto"],
    "python-legacy": [sys.executable, str(HERE / "harness.py"), "legacy"],
    "typescript": ["node", str(JS / "harness.js")],
}
WITHOUT_FIXTURE = [
    "server-initialize",
    "server-session-lifecycle",
    "ping",
    "tools-list",
    "dns-rebinding-protection",
]
CALLS = "simple-text image audio embedded-resource mixed-content error with-progress"
WITH_FIXTURE = [
    f"tools-call-{name}" for name in f"{CALLS} with-logging sampling elicitation".split()
]


@pytest.fixture
def world(start_mesh, start, tmp_path):
    """A mesh, a Swarmd and a workspace, and the command that serves all three."""
    mesh, platform = start_mesh(), start(meshling("dev", "swarmd", "--json"))
    words = {
        "id": "words",
        "transport": "stdio",
        "command": [sys.executable, str(HERE / "mcp_server.py"), "stdio"],
    }
    workspace = {
        "apiVersion": "swarmkit/v1",
        "kind": "Workspace",
        "metadata": {"id": "test", "name": "Test"},
    }
    (tmp_path / "workspace.yaml").write_text(json.dumps({**workspace, "mcp_servers": [words]}))
    swarmd = {f"SWARMD_{name.upper()}": value for name, value in platform.ready.items()}
    return SimpleNamespace(
        mesh=mesh,
        platform=platform,
        environment={**mesh.environment("toolbox"), **swarmd},
        command=meshling(
            "mcp", "--workspace", str(tmp_path), "--poll", "200ms", "--deadline", "50s"
        ),
    )


def listen(world, start):
    server = start([*world.command, "--listen", "127.0.0.1:0", "--json"], world.environment)
    return server.ready, Path(server.ready["token_path"]).read_text().strip()


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("client", HARNESSES)
def test_a_harness_calls_all_three_ways_and_sees_a_new_grant(client, transport, world, start):
    assert world.platform.tell("revoke echo")["ok"]
    address = ["--", *world.command]
    if transport == "http":
        server, token = listen(world, start)
        address = [server["url"], token]
    harness = start([*HARNESSES[client], *address], world.environment)
    tools = harness.ready["tools"]
    assert "echo" not in tools
    assert (harness.ready.get("version") == "2026-07-28") == (client == "python")

    def call(name, **args):
        return harness.ok("call", name=name, args=args)["result"]["content"][0]["text"]

    [relayed] = [name for name in tools if name.startswith("mcp_calc_") and name.endswith("_add")]
    assert call("mesh_calc__add", a=2, b=3) == "5"
    assert call(relayed, a=3, b=4) == "7"
    assert call("words__shout", text="hi") == "HI"

    assert world.platform.tell("grant echo")["ok"]
    assert "echo" in harness.ok("changed")["result"]
    assert call("echo", prompt="new") == "echo: new"
    harness.child.stdin.close()
    assert harness.child.wait(30) == 0


def test_the_openai_client_lists_models_and_streams_from_both_ways(world, start):
    backend = start([sys.executable, str(HERE / "model_server.py")])
    expose = meshling(
        "expose", "inference://llm", "--announce", "--json", "--forward", backend.ready["url"]
    )
    provider = world.mesh.start(expose)
    assert provider.ready
    server, token = listen(world, start)
    client = openai.OpenAI(base_url=server["models_url"], api_key=token)
    owners = [(model.id, model.owned_by) for model in client.models.list()]
    assert owners == [("counter", provider.peer_id), ("echo", "swarmd")]

    def stream(model):
        messages = [{"role": "user", "content": "one two"}]
        chunks = client.chat.completions.create(model=model, messages=messages, stream=True)
        return (chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    assert "one two" in "".join(stream("echo"))
    # The backend holds its second chunk until the first has been seen here.
    counted = stream("counter")
    assert next(counted) == "1"
    backend.ok("go on")
    assert list(counted) == ["2"]
    with pytest.raises(openai.NotFoundError) as absent:
        stream("absent")
    assert absent.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def passes(scenarios, url, token, start, folder):
    proxy = start([sys.executable, str(HERE / "bearer_proxy.py"), url, token])
    suite = ["node", JS / "node_modules/@modelcontextprotocol/conformance/dist/index.js", "server"]
    for scenario in scenarios:
        arguments = ["--url", proxy.ready["url"], "--scenario", scenario]
        run = subprocess.run([*suite, *arguments], capture_output=True, text=True, cwd=folder)
        assert run.returncode == 0 and "SUCCESS" in run.stdout, (
            run.stdout[-4000:] + run.stderr[-2000:]
        )


def test_the_command_passes_the_lifecycle_and_rebinding_scenarios(world, start, tmp_path):
    server, token = listen(world, start)
    passes(WITHOUT_FIXTURE, server["url"], token, start, tmp_path)


def test_the_handler_passes_the_scenarios_that_call_the_suites_own_tools(start, tmp_path):
    token = "a-token-of-some-length"
    fixture = start([os.environ["TOOLBOX_FIXTURE"], token])
    passes(WITH_FIXTURE, fixture.ready["url"], token, start, tmp_path)
