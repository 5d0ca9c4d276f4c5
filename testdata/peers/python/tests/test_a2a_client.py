"""Our A2A client against agents on the official Python SDK."""

import json
import os
import sys

import pytest

from processes import HERE, Process

AGENTS = {
    "1.0": [sys.executable, str(HERE / "a2a_agent.py"), "JSONRPC"],
    "1.0-rest": [sys.executable, str(HERE / "a2a_agent.py"), "HTTP+JSON"],
    "0.3": [os.environ["PYTHON_A2A_0_3"], str(HERE / "a2a_agent_v03.py")],
}


@pytest.fixture(params=AGENTS, scope="module")
def agent_url(request):
    agent = Process(AGENTS[request.param])
    yield agent.ready["url"]
    agent.kill()


def converse(client, **to_agent):
    def ask(operation, **members):
        return client.ok("a2a", **to_agent, operation=operation, **members)

    done = ask("send", text="one two")
    assert (done["state"], done["text"]) == ("completed", "<one><two>")
    assert ask("get", task_id=done["task"]["id"])["text"] == "<one><two>"
    assert ask("wait", task_id=ask("start", text="three")["task"]["id"])["text"] == "<three>"

    events = ask("stream", text="a b c")["events"]
    chunks = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    assert [chunk["artifact"]["parts"][0]["text"] for chunk in chunks] == ["<a>", "<b>", "<c>"]
    assert events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"

    question = ask("send", text="ask")
    assert (question["state"], question["text"]) == ("input-required", "which one?")
    task = question["task"]
    answered = ask("send", text="blue", task_id=task["id"], context_id=task["contextId"])
    assert (answered["task"]["id"], answered["text"]) == (task["id"], "<blue>")

    endless = ask("start", text="forever")["task"]["id"]
    assert ask("cancel", task_id=endless)["state"] == "canceled"
    assert not client.ask("a2a", **to_agent, operation="get", task_id="unknown")["ok"]


def test_directly(start_mesh, agent_url):
    converse(start_mesh().join("rust"), url=agent_url)


@pytest.mark.parametrize("host", ["rust", "python"])
def test_over_the_mesh(mesh, agent_url, host):
    client, front = mesh.join("rust"), mesh.join(host)
    front.ok("accept", target=agent_url)
    converse(client, addr=front.peer_id)


def test_python_can_use_the_card_of_an_agent_behind_us(start_mesh, agent_url):
    mesh = start_mesh()
    python, front = mesh.join("python"), mesh.join("rust")
    front.ok("accept", target=agent_url)
    reply = python.ok("http", addr=front.peer_id, service="a2a://agent")
    urls = [entry["url"] for entry in json.loads(reply["body"])["supportedInterfaces"]]
    assert urls == [f"http://mesh/mesh/{front.peer_id}/a2a/agent"]
