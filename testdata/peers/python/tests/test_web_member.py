"""A page in Chromium as a member, among Rust, Python and Go ones, through a Go router."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
from biscuit_auth import Algorithm, Biscuit, PublicKey

from go_routers import go_router, subscribed
from least_privilege import LeastPrivilege
from processes import HERE, wait_until
from web_app import Page, invitation, serving

pytest_plugins = ["page_fixtures", "web_fixtures"]

SHOUTER = """
    globalThis.heard = [];
    await mesh.acceptA2a("agent", {
        description: "Shouts.",
        answer: ({ text, caller }) => (heard.push(caller.peerId), text.toUpperCase()),
    });
"""


@pytest.fixture
def mesh(start_mesh):
    return start_mesh("--routers", "0")


@pytest.fixture
def router(mesh):
    return go_router(mesh, "ws", "router")


def send(caller, page, text="hello"):
    """In A2A 0.3, which needs no header."""
    parts = [{"kind": "text", "text": text}]
    message = {"kind": "message", "messageId": os.urandom(8).hex(), "role": "user", "parts": parts}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    request = {"path": "/", "method": "POST", "headers": {"Content-Type": "application/json"}}
    return caller.ask(
        "http", addr=page.peer_id, service="a2a://agent", body=json.dumps(call), **request
    )


def answer_to(caller, page, text="hello"):
    reply = send(caller, page, text)
    assert reply.get("status") == 200, reply
    return json.loads(reply["body"])["result"]["artifacts"][0]["parts"][0]["text"]


def test_the_page_enrolls_calls_a_rust_tool_and_streams_from_a_python_agent(
    mesh, router, page, words_agent
):
    mesh.start([str(Path(os.environ["MESHLING"]).parent / "examples/named_tool")])
    python, go = mesh.join("python"), mesh.join("go")
    python.ok("accept", target=words_agent)
    page.join(mesh)
    [held] = page.run("return mesh.status().routers")
    assert held == {"peerId": router.peer_id, "address": router.ready["addresses"][0]}

    wait_until(lambda: page.run('return mesh.discover("mcp://greeter")'))
    greeting = 'return (await (await mesh.mcp("greeter")).call("greet", { name: "page" })).text'
    assert page.run(greeting) == "hello, page"
    adding = 'return (await (await mesh.mcp("calc", { peer })).call("add", { a: 2, b: 3 })).text'
    assert page.run(adding, peer=go.peer_id) == "5"

    events = page.run('return collect(mesh.agent(peer).stream("a b c"))', peer=python.peer_id)
    assert [event["text"] for event in events if event["text"]] == ["<a>", "<b>", "<c>"]
    assert events[-1]["state"] == "completed"
    official = 'return streamWithA2aSdk(mesh, peer, "d e")'
    assert page.run(official, peer=python.peer_id) == ["<d>", "<e>"]


@pytest.mark.parametrize("sdk", ["python", "go", "rust"])
def test_other_sdks_call_the_pages_agent_and_tool(mesh, router, page, sdk):
    page.join(mesh)
    page.run(SHOUTER)
    adding = '[{ name: "add", run: ({ a, b }) => a + b }]'
    page.run(f'await mesh.serveMcp("calc", {adding}, {{ announce: true }})')
    caller = mesh.join(sdk)

    assert answer_to(caller, page) == "HELLO"
    assert answer_to(caller, page, "x" * 1_000_000) == "X" * 1_000_000
    assert page.run("return heard") == [caller.peer_id] * 2
    card = caller.ok(
        "http", addr=page.peer_id, service="a2a://agent", path="/.well-known/agent-card.json"
    )
    assert json.loads(card["body"])["description"] == "Shouts."

    add = {"addr": page.peer_id, "service": "mcp://calc", "tool": "add", "args": {"a": 2, "b": 3}}
    for way in ["call", "call_over_http"] if sdk == "go" else ["call"]:
        assert caller.ok(way, **add)["text"] == ["5"]
    if sdk == "python":
        catalog = {"service": "system://mesh.catalog", "tool": "list_local_services"}
        listed = caller.ok("call", addr=page.peer_id, **catalog)["text"]
        assert json.loads(*listed) == [{"type": 1, "name": "calc"}]


def test_http_bodies_pass_between_go_and_the_page(mesh, router, page):
    page.join(mesh)
    page.run("""
        const first = new TextEncoder().encode("data: first\\n\\n");
        globalThis.cancelled = Promise.withResolvers();
        const sources = {
            "/events": { start: (body) => body.enqueue(first), cancel: cancelled.resolve },
            "/cut": { start: (body) => body.enqueue(first), pull: (body) => body.error("cut") },
        };
        await mesh.acceptA2a("agent", {
            async fetch(request) {
                const source = sources[new URL(request.url).pathname];
                if (!source) return new Response(await request.text());
                const type = source.cancel ? "text/event-stream" : "text/plain";
                const headers = { "content-type": type };
                return new Response(new ReadableStream(source), { headers });
            },
        });
    """)
    go = mesh.join("go")

    def ask(path, **members):
        return go.ask("http", addr=page.peer_id, service="a2a://agent", path=path, **members)

    post = {"method": "POST", "body": "y" * 3_000_000}
    assert ask("/", **post, chunked=True)["body"] == post["body"]
    expecting = ask("/", **post, headers={"Expect": "100-continue"})
    assert expecting["body"] == post["body"] and expecting["continued"]
    assert ask("/", method="HEAD")["status"] == 200
    assert ask("/events", first_chunk=True)["body"] == "data: first\n\n"
    page.run("await cancelled.promise")
    assert not ask("/cut")["ok"]


def test_a_caller_with_no_grant_is_refused_before_the_handler(tmp_path, page):
    mesh = LeastPrivilege(tmp_path, "--routers", "0")
    try:
        go_router(mesh, "ws")
        page.join(mesh)
        page.run(SHOUTER)
        page.run('await mesh.serveMcp("work", [{ name: "run", run: () => heard.push("tool") }])')
        granted = mesh.resume("python", mesh.caller(["a2a://agent"], [page.peer_id]))
        assert answer_to(granted, page) == "HELLO"

        for stranger in [mesh.join("python"), mesh.join("go")]:
            assert send(stranger, page)["status"] == 403
        tool = {"addr": page.peer_id, "service": "mcp://work", "tool": "run", "args": {}}
        assert not granted.ask("call", **tool)["ok"]
        assert page.run("return heard") == [granted.peer_id]
    finally:
        mesh.stop()


def test_a_ban_is_followed(mesh, router, page):
    page.join(mesh)
    page.run(SHOUTER)
    banned = mesh.join("python")
    banned.ok("accept")
    assert answer_to(banned, page) == "HELLO"
    subscribed(router, page)

    mesh.operate(f"ban {banned.peer_id}")
    page.run("await until(mesh, ({ banned }) => banned.includes(peer))", peer=banned.peer_id)
    assert send(banned, page).get("status") != 200
    refusal = page.failure("mesh.authenticate(peer)", peer=banned.peer_id)
    assert refusal["outcome"] == "never_sent" and "banned" in refusal["message"]

    mesh.operate(f"unban {banned.peer_id}")
    page.run("await until(mesh, ({ banned }) => banned.length === 0)")


def test_a_rotation_leaves_the_page_on_the_new_key_and_reachable(mesh, router, page):
    page.join(mesh, state="member")
    page.run(SHOUTER)
    subscribed(router, page)

    mesh.operate("rotate")
    wait_until(lambda: router.ok("status")["handshakes"][page.peer_id] == 2)
    newest = bytes.fromhex(mesh.join("rust").ready["trusted_keys"][0])
    token = page.run("return mesh.token()")
    signed = Biscuit.from_bytes(
        base64.b64decode(token), PublicKey.from_bytes(newest, Algorithm.Ed25519)
    )
    assert page.peer_id in signed.block_source(0)
    assert answer_to(mesh.join("go"), page) == "HELLO"

    page.tab.do("reload")
    page.join(mesh, state="member", token=None)
    assert page.run("return mesh.token()") == token, "the new credential had been saved"


def test_a_reload_keeps_the_peer_id_and_a_second_tab_is_told_why_it_cannot_join(mesh, router, page):
    page.join(mesh, state="member")
    first = page.peer_id
    caller = mesh.join("go")
    for _ in range(3):
        page.tab.do("reload")
        page.join(mesh, state="member", token=None)
        page.run(SHOUTER)
        assert page.peer_id == first
        wait_until(lambda: send(caller, page).get("status") == 200)

    second = page.beside()
    refusal = second.failure("Mesh.join(options)", options={**invitation(mesh), "state": "member"})
    assert (refusal["code"], refusal["outcome"]) == ("state_in_use", "never_sent")
    assert "in use by another tab" in refusal["message"]
    assert answer_to(caller, page) == "HELLO"

    page.tab.do("close")
    second.join(mesh, state="member", token=None)
    assert second.peer_id == first


def test_a_page_that_slept_through_a_restart_and_a_rotation_comes_back_unaided(
    mesh, router, page, report
):
    page.join(mesh)
    page.run(SHOUTER)
    old_token = page.run("return mesh.token()")

    page.tab.do("lifecycle", state="frozen")
    router.kill()
    mesh.operate("rotate")
    moved = go_router(mesh, "ws", "router")
    caller = mesh.join("go")
    assert not send(caller, page)["ok"]

    page.tab.do("lifecycle", state="active")
    took = wait_until(lambda: page.peer_id in (moved.ok("status")["reservations"] or {}))
    report(f"a page that had been frozen was back after {took:.1f} s")
    assert answer_to(caller, page) == "HELLO"
    wait_until(lambda: page.run("return mesh.token()") != old_token)


def test_a_page_that_was_offline_comes_back_unaided(mesh, router, page, report):
    page.join(mesh)
    page.run(SHOUTER)

    page.tab.do("offline", is_offline=True)
    router.kill()
    moved = go_router(mesh, "ws", "router")
    page.run("await until(mesh, ({ isConnected }) => !isConnected)")
    assert page.failure('mesh.mcp("calc")')["outcome"] == "never_sent"

    page.tab.do("offline", is_offline=False)
    took = wait_until(lambda: page.peer_id in (moved.ok("status")["reservations"] or {}))
    report(f"a page that had been offline was back after {took:.1f} s")
    assert answer_to(mesh.join("go"), page) == "HELLO"


def test_a_router_with_no_websocket_is_named_as_the_cause(mesh, page):
    go_router(mesh, "tcp")
    assert "no WebSocket" in page.failure("Mesh.join(options)", options=invitation(mesh))["message"]


def test_a_page_with_a_wrong_clock_reads_the_control_planes_date(mesh, router, page):
    page.run("const now = Date.now; Date.now = () => now() - 10 * 60_000")
    page.join(mesh)
    assert any("clock is over 5 minutes" in line for line in page.run("return logged"))


def test_the_authorizers_vectors_pass_in_the_browser(tab, report):
    folders = [
        HERE / "../../vectors",
        *map(Path, filter(None, [os.environ.get("MESHLING_VECTORS")])),
    ]
    files = [folder / "biscuit_vectors.json" for folder in folders]
    credentials = [vector for file in files for vector in json.loads(file.read_text())["vectors"]]
    requests = json.loads((folders[0] / "authorization.json").read_text())

    def differing(check, vectors):
        return tab.evaluate(f"""(async () => {{
            const checks = await import("/fixture.js");
            await checks.default();
            const differs = (vector) => {{
                try {{ checks.{check}(JSON.stringify(vector)); }} catch {{ return true; }}
            }};
            return {json.dumps(vectors)}.filter(differs);
        }})()""")

    with serving(Path(os.environ["WEB_FIXTURE"])) as url:
        tab.do("open", url=url)
        assert differing("checkCredential", credentials) == []
        assert differing("checkRequest", requests) == []
        wrong = {**requests[0], "allowed": not requests[0]["allowed"]}
        assert differing("checkRequest", [wrong]) == [wrong]
    report(f"{len(credentials) + len(requests)} vectors passed in Chromium")


def test_a_rust_web_app_joins_and_calls(start_mesh, tab):
    options = invitation(start_mesh("--transport", "ws"))
    with serving(Path(os.environ["WEB_FIXTURE"])) as url:
        adding = """
            const app = await import("/fixture.js");
            await app.default();
            return app.add(url, token);
        """
        assert Page(tab, url).run(adding, **options) == "5"


def test_the_example_page_joins_calls_and_answers(tab):
    package = HERE / "../../../bindings/web"
    with subprocess.Popen(
        ["node", "example/serve.js"], cwd=package, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            tab.do("open", url=server.stdout.readline().split()[1])
            tab.see("Joined as")
            tab.fill({"First number": "40"})
            tab.press("Add")
            tab.see("= 43")
            command = tab.evaluate('document.getElementById("command").textContent')
            assert (
                subprocess.check_output(command, shell=True, text=True).strip()
                == "The page has heard: hello"
            )
            tab.see("“hello”, from")
            tab.inspect("example")
        finally:
            server.terminate()
