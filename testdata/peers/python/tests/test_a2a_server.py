"""Lists, push notifications and signed cards, between us and the official Python SDK."""

import asyncio
import json
import os
import queue
import socket
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import jwt
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import TaskNotCancelableError
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf import json_format

from a2a_client import request, summary
from processes import HERE, meshling

FIXTURE = os.environ["AGENT_FIXTURE"]
OLD_PYTHON = os.environ["PYTHON_A2A_0_3"]
BINDINGS = ["JSONRPC", "HTTP+JSON"]


@pytest.fixture
def ours(start):
    return start([FIXTURE, "serve"]).ready


@pytest.fixture
def webhook():
    posts = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.put((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", lambda: posts.get(timeout=30)
        server.shutdown()


async def connect(url, binding, streaming=False, **options):
    config = ClientConfig(streaming=streaming, supported_protocol_bindings=[binding])
    return await create_client(url, config, **options)


async def send(client, sending):
    return [event async for event in client.send_message(sending)][-1]


@pytest.mark.parametrize("binding", BINDINGS)
def test_the_official_client_lists_our_tasks_and_gets_our_push(ours, webhook, binding):
    url, received = webhook

    async def converse():
        client = await connect(ours["url"], binding)
        question = (await send(client, request("ask"))).task
        config = pb.TaskPushNotificationConfig(task_id=question.id, url=url, token="sesame")
        config.authentication.scheme, config.authentication.credentials = "Bearer", "key"
        stored = await client.create_task_push_notification_config(config)
        listing = pb.ListTaskPushNotificationConfigsRequest(task_id=question.id)
        assert list((await client.list_task_push_notification_configs(listing)).configs) == [stored]

        assert json_format.Parse(received()[1], pb.StreamResponse()).task == question
        await send(client, request("blue", question))
        headers, body = received()
        assert headers["Authorization"] == "Bearer key"
        assert headers["X-A2A-Notification-Token"] == "sesame"
        assert summary(json_format.Parse(body, pb.StreamResponse()).task) == ["completed", "<blue>"]
        deleting = pb.DeleteTaskPushNotificationConfigRequest(task_id=question.id, id=stored.id)
        await client.delete_task_push_notification_config(deleting)

        with_webhook = request("ask")
        with_webhook.configuration.task_push_notification_config.url = url
        waiting = (await send(client, with_webhook)).task
        assert json_format.Parse(received()[1], pb.StreamResponse()).task.id == waiting.id

        first = await client.list_tasks(pb.ListTasksRequest(page_size=1))
        rest = await client.list_tasks(pb.ListTasksRequest(page_token=first.next_page_token))
        assert [task.id for task in [*first.tasks, *rest.tasks]] == [waiting.id, question.id]
        assert (first.total_size, rest.next_page_token) == (2, "")
        done = pb.ListTasksRequest(status=pb.TASK_STATE_COMPLETED, include_artifacts=True)
        assert list(map(summary, (await client.list_tasks(done)).tasks)) == [
            ["completed", "<blue>"]
        ]
        with pytest.raises(TaskNotCancelableError):
            await client.cancel_task(pb.CancelTaskRequest(id=question.id))

    asyncio.run(converse())


@pytest.mark.parametrize("binding", BINDINGS)
def test_it_verifies_both_our_cards_and_takes_a_plain_message(ours, start, binding):
    def verifier(agent):
        keys = jwt.PyJWKSet.from_json(agent["keys"])
        return create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])

    async def converse():
        verify = verifier(ours)
        client = await connect(ours["url"], binding, streaming=True, signature_verifier=verify)
        assert (await send(client, request("hello"))).message.parts[0].text.startswith("Direct")
        asking = pb.GetExtendedAgentCardRequest()
        card = await client.get_extended_agent_card(asking, signature_verifier=verify)
        assert [skill.id for skill in card.skills] == ["secret"]
        stranger = verifier(start([FIXTURE, "serve"]).ready)
        with pytest.raises(InvalidSignaturesError):
            await connect(ours["url"], binding, signature_verifier=stranger)

    asyncio.run(converse())


def test_the_old_client_sets_a_webhook_and_reads_our_push(ours):
    command = [OLD_PYTHON, str(HERE / "a2a_push_v03.py"), ours["url"]]
    heard = json.loads(subprocess.check_output(command, timeout=60))
    assert heard == {"state": "completed", "token": "sesame", "is_kept": True}


@pytest.mark.parametrize("kind", [*BINDINGS, "0.3"])
def test_we_list_the_official_servers_tasks_get_its_push_and_verify_its_card(start, kind):
    is_old = kind == "0.3"
    new, old = (
        [sys.executable, str(HERE / "a2a_agent.py"), kind],
        [OLD_PYTHON, str(HERE / "a2a_agent_v03.py")],
    )
    agent = start(old if is_old else new).ready
    command = [FIXTURE, "call", agent["url"], *([] if is_old else [agent["keys"]])]
    assert json.loads(subprocess.check_output(command, timeout=60)) == {
        "webhooks": [True, True],
        "left": 0,
        "pushed": "<one><two>",
        # 0.3 has no list.
        "listed": [] if is_old else ["<one><two>", "which one?"],
    }


def test_the_guides_agent_resumes_after_a_kill_and_finishes_before_it_stops(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        address = f"127.0.0.1:{vacant.getsockname()[1]}"
    example = Path(FIXTURE).parent / "examples/production_agent"
    piped = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}

    def launch():
        agent = subprocess.Popen([example], env={"LISTEN": address}, **piped)
        assert agent.stdout.readline() == f"http://{address}\n"
        return agent

    agent = launch()
    asking = subprocess.Popen(
        meshling("ask", f"http://{address}", "8", "--timeout", "90s"), **piped
    )
    try:
        assert asking.stdout.readline() == "Chapter 1\n"
        agent.kill()
        agent.wait()
        agent = launch()
        assert [asking.stdout.readline() for _ in range(3)][-1] == "Chapter 4\n"
        assert b"tasks_running 1" in urllib.request.urlopen(f"http://{address}/metrics").read()
        agent.terminate()
        rest = "".join(f"Chapter {number}\n" for number in range(5, 9))
        assert asking.stdout.read() == rest + "The end\n"
        assert (asking.wait(30), agent.wait(30)) == (0, 0)
    finally:
        agent.kill()
        asking.kill()
