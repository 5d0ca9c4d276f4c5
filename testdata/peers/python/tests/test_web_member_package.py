"""The npm package's API, packed and installed in a user's project: in Chromium, and on Node."""

import gzip
import json
import os
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from office import python
from processes import DEADLINE
from shell import Daemon
from web_app import Page, invitation

pytest_plugins = ["page_fixtures", "web_fixtures"]


@pytest.fixture
def mesh(start_mesh):
    return start_mesh("--transport", "ws")


@pytest.fixture
def js(mesh, start_js):
    member = start_js()
    member.join(mesh)
    return member


@pytest.fixture
def pair(js, mesh):
    """`js` has a second member, `other`, for `mesh` to call at `peer`."""
    joining = "globalThis.other = await Mesh.join(options); globalThis.peer = other.peerId"
    js.run(joining, options=invitation(mesh))
    return js


def test_the_download_is_within_its_limit(project, report):
    sizes = subprocess.check_output(["node", "size.js"], cwd=project, text=True)
    sizes = json.loads(sizes)
    report(f"the npm package's download, in bytes: {sizes}")
    assert sizes["brotli"] <= 1_500_000


def test_the_package_does_not_show_where_it_was_built():
    with tarfile.open(os.environ["NPM_PACKAGE"]) as package:
        for file in package:
            assert b".cargo/registry" not in package.extractfile(file).read(), file.name


def test_vites_development_server_finds_the_module(project, mesh, tab):
    vite = ["node", "node_modules/vite/bin/vite.js", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(
        vite, cwd=project, stdout=subprocess.PIPE, text=True, env={**os.environ, "NO_COLOR": "1"}
    ) as server:
        try:
            page = Page(tab, next(line.split()[-1] for line in server.stdout if "Local:" in line))
            page.join(mesh)
        finally:
            server.terminate()
    assert (
        page.run('return (await (await mesh.mcp("calc")).call("add", { a: 2, b: 3 })).text') == "5"
    )


def test_the_guides_code_runs(mesh, page):
    page.run("globalThis.printed = []; console.info = (line) => printed.push(line)")
    page.join(mesh)
    page.run("await guide.serve(mesh); await guide.call(url, token)", **invitation(mesh))
    assert page.run("return printed") == ["5", "HELLO! ", "THERE! ", "refused"]
    called = mesh.join("rust").ok(
        "call", addr=page.peer_id, service="mcp://words", tool="repeat", args={"text": "ha"}
    )
    assert called["text"] == ["haha"]


def test_tools_are_listed_called_and_cancelled(pair):
    pair.run("""
        globalThis.stopped = Promise.withResolvers();
        const echo = (args, { caller }) => ({ args, by: caller.peerId });
        const image = { type: "image", data: "AA==", mimeType: "image/png" };
        await other.serveMcp("work", [
            { name: "echo", description: "Echoes.", run: echo },
            { name: "picture", run: () => ({ content: [image] }) },
            { name: "refuse", run() { throw new ToolError("no such user"); } },
            { name: "crash", run() { throw new Error("the password is hunter2"); } },
            {
                name: "hang",
                run: (_, { signal, report }) => new Promise(() => {
                    signal.onabort = stopped.resolve;
                    report({ done: 1, total: 2, message: "half" });
                }),
            },
        ], { announce: true });
        globalThis.work = await mesh.mcp("work");
    """)
    tools = {tool["name"]: tool for tool in pair.run("return work.tools()")}
    assert tools["echo"] == {
        "name": "echo",
        "description": "Echoes.",
        "inputSchema": {"type": "object"},
    }
    echoed = pair.run('return work.call("echo", { é: ["😀", null] })')
    assert echoed["structuredContent"] == {"args": {"é": ["😀", None]}, "by": pair.peer_id}
    assert pair.run('return work.call("picture")')["content"][0]["mimeType"] == "image/png"

    failures = pair.run('return [await work.call("refuse"), await work.call("crash")]')
    told = [(result["isError"], result["text"]) for result in failures]
    assert told == [(True, "no such user"), (True, "the tool crash has failed")]
    assert any("hunter2" in line for line in pair.run("return logged"))
    assert pair.failure('work.call("absent")')["code"] == -32602
    assert pair.failure('work.request("prompts/list")')["code"] == -32601

    progress, aborted = pair.run("""
        const stop = new AbortController();
        const onProgress = (progress) => stop.abort(progress);
        const hanging = work.call("hang", {}, { signal: stop.signal, onProgress });
        const reason = await hanging.catch((why) => why);
        await stopped.promise;
        const signal = AbortSignal.abort();
        return [reason, await failure(() => work.call("echo", {}, { signal }))];
    """)
    assert progress == {"done": 1, "total": 2, "message": "half"}
    assert aborted["name"] == "AbortError"
    assert pair.failure('work.call("hang", {}, { timeoutMs: 50 })')["outcome"] == "may_have_run"


def test_an_agent_asks_streams_and_is_cancelled(pair):
    pair.run("""
        globalThis.stopped = Promise.withResolvers();
        await other.acceptA2a("agent", {
            description: "Does as it is told.",
            async *answer({ text, signal, attach }) {
                if (text === "ask") return { question: "which one?" };
                if (text === "crash") throw new Error("the password is hunter2");
                yield text;
                if (text === "hang") await new Promise(() => (signal.onabort = stopped.resolve));
                attach("notes", [{ data: { done: true } }]);
            },
        });
        globalThis.agent = mesh.agent(peer);
    """)
    assert pair.run("return agent.card()")["description"] == "Does as it is told."
    question = pair.run('return agent.send("ask")')
    assert (question["state"], question["text"]) == ("input-required", "which one?")
    done = pair.run(
        'return agent.send({ ...followUp, parts: [{ text: "blue" }] })',
        followUp=question["followUp"],
    )
    assert (done["task"]["id"], done["state"]) == (question["task"]["id"], "completed")
    assert done["parts"] == [{"text": "blue"}, {"data": {"done": True}}]
    assert pair.run("return agent.get(id)", id=done["task"]["id"])["parts"] == done["parts"]
    crashed = pair.run('return agent.send("crash")')
    assert (crashed["state"], crashed["text"]) == ("failed", "the agent has failed")
    assert pair.failure('agent.get("absent")')["code"] == -32001

    ending = pair.run("""
        let id;
        for await (const event of agent.stream("hang")) {
            id = event.taskId;
            if (event.text) break;
        }
        const followed = agent.subscribe(id);
        await followed.next();
        await agent.cancel(id);
        await stopped.promise;
        return (await collect(followed)).at(-1).state;
    """)
    assert ending == "canceled"


def test_openais_client_streams_from_a_model_as_it_speaks(js, mesh, start, tmp_path):
    model = start(python("model_server.py"))
    exposing = [
        "expose",
        "inference://llm",
        "--announce",
        "--json",
        "--forward",
        model.ready["url"],
    ]
    mesh.started.append(Daemon(tmp_path / "log", mesh.environment("model"), *exposing))
    assert mesh.started[-1].ready
    js.run("""
        globalThis.client = openAi(mesh, "inference://llm");
        const request = { model: "counter", messages: [], stream: true };
        const chunks = await client.chat.completions.create(request);
        globalThis.chunks = chunks[Symbol.asyncIterator]();
    """)
    saying = "return (await chunks.next()).value.choices[0].delta.content"
    assert js.run(saying) == "1"
    model.ok("go on")
    assert js.run(saying) == "2"
    assert js.run("return (await client.models.list()).data") == [{"id": "counter"}]


def test_fetch_behaves_as_fetch_does(pair):
    pair.run("""
        globalThis.cancelled = Promise.withResolvers();
        await other.serveInference("llm", {
            async fetch(request, caller) {
                const { pathname, search } = new URL(request.url);
                if (pathname === "/empty") return new Response(null, { status: 204 });
                if (pathname === "/crash") throw new Error("secret");
                if (pathname === "/endless" || pathname === "/cut") {
                    return new Response(new ReadableStream({
                        start: (body) => (globalThis.source = body).enqueue(Uint8Array.of(1)),
                        cancel: cancelled.resolve,
                    }));
                }
                const seen = [request.method, search, request.headers.get("x-name"), caller.peerId];
                const headers = { "x-seen": seen.join(" ") };
                return new Response(await request.arrayBuffer(), { status: 201, headers });
            },
        });
        globalThis.base = mesh.url("inference://llm", { peer });
    """)
    status, seen, is_same = pair.run("""
        const body = Uint8Array.from({ length: 2_000_000 }, (_, index) => index % 251);
        const init = { method: "PUT", body, headers: { "x-name": "é" } };
        const request = new Request(`${base}/echo?a=b`, init);
        const response = await mesh.fetch(request);
        const echoed = new Uint8Array(await response.arrayBuffer());
        return [response.status, response.headers.get("x-seen"), echoed.join() === body.join()];
    """)
    assert (status, seen, is_same) == (201, f"PUT ?a=b é {pair.peer_id}", True)
    statuses = '["/empty", "/crash"].map(async (path) => (await mesh.fetch(base + path)).status)'
    assert pair.run(f"return Promise.all({statuses})") == [204, 500]

    aborted, cut = pair.run("""
        const stop = new AbortController();
        const endless = (await mesh.fetch(`${base}/endless`, { signal: stop.signal })).text();
        stop.abort();
        const aborted = await failure(() => endless);
        await cancelled.promise;
        const text = (await mesh.fetch(`${base}/cut`)).text();
        source.error("cut");
        return [aborted, await failure(() => text)];
    """)
    assert (aborted["name"], cut["outcome"]) == ("AbortError", "may_have_run")
    assert pair.failure('mesh.fetch("http://127.0.0.1/inference/llm")')["name"] == "TypeError"
    assert pair.failure('mesh.fetch(mesh.url("inference://absent"))')["outcome"] == "never_sent"


def test_a_response_that_nobody_reads_holds_no_stream(pair):
    statuses = pair.run("""
        await other.serveInference("llm", { fetch: () => new Response("unread") });
        const url = mesh.url("inference://llm", { peer });
        const { signal } = new AbortController();
        const kept = [];
        while (kept.length < 500) kept.push(await mesh.fetch(url, { signal }));
        return [...new Set(kept.map(({ status }) => status))];
    """)
    assert statuses == [200]


def test_a_body_is_decoded_once(pair, mesh, tmp_path):
    class Compressing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-encoding", "gzip")
            self.end_headers()
            self.wfile.write(gzip.compress(b"plain"))

    with ThreadingHTTPServer(("127.0.0.1", 0), Compressing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rust = mesh.join("rust")
        rust.ok("accept", target=f"http://127.0.0.1:{server.server_port}")
        passing_on = """
            const fetch = () => other.fetch(`${other.url("a2a://agent", { peer: rust })}/x`);
            await other.acceptA2a("agent", { fetch });
            return (await mesh.fetch(`${mesh.url("a2a://agent", { peer })}/x`, null)).text();
        """
        assert pair.run(passing_on, rust=rust.peer_id) == "plain"
        server.shutdown()


def test_odd_values_arrive_or_fail_and_are_never_lost(pair):
    pair.run("""
        const deep = Array(200).fill().reduce((inner) => [inner], []);
        const values = { deep, document: { id: 1, content: [] } };
        await other.serveMcp("odd", [{ name: "give", run: ({ name }) => values[name] }]);
        globalThis.odd = await mesh.mcp("odd", { peer });
        const answer = ({ text }) => text + "😀".slice(0, 1);
        await other.acceptA2a("agent", { description: "Cuts.", answer, taskBytes: 2000 });
    """)
    assert pair.run('return odd.call("give", { name: "deep" })')["isError"]
    document = pair.run('return odd.call("give", { name: "document" })')
    assert document["structuredContent"] == {"id": 1, "content": []}
    assert pair.run('return mesh.agent(peer).send("😀".slice(0, 1))')["text"] == "\ufffd" * 2
    assert "2000" in pair.failure('mesh.agent(peer).send("x".repeat(3000))')["message"]
    broken = """
        const body = new ReadableStream({ pull: (source) => source.error("broken") });
        const init = { method: "POST", body, duplex: "half" };
        return mesh.fetch(mesh.url("a2a://agent", { peer }), init).catch(() => "rejected");
    """
    assert pair.run(broken) == "rejected"


def test_closing_fails_what_is_waiting_and_what_comes_later(pair):
    waiting, *later = pair.run("""
        const begun = Promise.withResolvers();
        async function* answer() {
            yield "working";
            await new Promise(() => {});
        }
        await other.acceptA2a("agent", { description: "Never ends.", answer });
        const calc = await mesh.mcp("calc");
        const agent = mesh.agent(peer);
        const waiting = failure(async () => {
            for await (const _ of agent.stream("go")) begun.resolve();
        });
        await begun.promise;
        await mesh.close();
        const later = [() => calc.call("add"), () => agent.send("go"), () => mesh.discover("mcp")];
        return Promise.all([waiting, ...later.map(failure)]);
    """)
    assert (waiting["outcome"], waiting["code"]) == ("may_have_run", "closed") and waiting["taskId"]
    assert [(error["outcome"], error["code"]) for error in later] == [("never_sent", "closed")] * 3


def test_a_download_that_has_stalled_or_failed_is_begun_again(mesh, page):
    stalled, absent = page.run(
        """
        const working = fetch;
        globalThis.fetch = () => new Promise(() => {});
        const stop = new AbortController();
        const joining = Mesh.join({ ...options, signal: stop.signal });
        stop.abort();
        const stalled = await failure(() => joining);
        globalThis.fetch = () => working("/absent.wasm");
        const absent = await failure(() => Mesh.join(options));
        globalThis.fetch = working;
        return [stalled, absent];
        """,
        options=invitation(mesh),
    )
    assert stalled["name"] == "AbortError" and "/absent.wasm answered 404" in absent["message"]
    page.join(mesh)


def test_node_loads_the_module_from_a_path(project, start_node):
    module = project / "node_modules/meshling/dist/core/meshling_bg.wasm"
    for place in [str(module), module.as_uri()]:
        assert start_node().run("await load(place); return true", place=place)


@pytest.mark.parametrize(
    "platform", [["--lib", "es2022", "--types", "node"], ["--typeRoots", "none"]]
)
def test_the_types_need_only_nodes_or_only_the_doms(project, platform):
    strictly = ["--strict", "--noEmit", "--target", "es2022", "--module", "nodenext"]
    checking = ["npx", "tsc", *strictly, *platform, "src/calling.ts", "src/serving.ts"]
    subprocess.run(checking, cwd=project, check=True)


def test_a_narrowed_handle_is_held_to_its_rules(js, mesh):
    js.run("""
        const rules = [{ services: ["mcp://calc"], tools: ["add"] }];
        globalThis.narrowed = mesh.attenuate({ rules, lifetimeMs: 60_000 }).seal();
        globalThis.calc = await mesh.withToken(narrowed.token()).mcp("calc");
    """)
    assert js.run('return (await calc.call("add", { a: 2, b: 3 })).text') == "5"
    assert js.failure('calc.call("echo", { message: "hi" })')["outcome"] == "refused"
    assert js.run('return narrowed.explain("mcp://calc/echo")')["allowed"] is False
    assert js.failure('narrowed.attenuate({ rules: [{ services: ["*"] }] })')["name"] == "TypeError"
    assert js.failure('mesh.requiring({ region: "eu" }).mcp("calc")')["outcome"] == "never_sent"
    listed = js.run("return mesh.services()")
    assert ("mcp://calc", mesh.provider) in [(each["service"], each["peerId"]) for each in listed]


def test_joining_waits_for_approval_and_takes_links_and_jwts(start_mesh, start_js):
    mesh, js = start_mesh("--transport", "ws", "--manual-approval"), start_js()
    pending = js.run(
        "return new Promise((onPending) => (globalThis.joining = Mesh.join({ url, onPending })))",
        url=Path(mesh.operate("link")).read_text(),
    )
    mesh.operate(f"approve {pending}")
    assert js.run("return (await joining).peerId") == pending

    url, jwt = invitation(mesh)["url"], Path(mesh.operate("jwt ann")).read_text()
    assert js.run(
        "return (await Mesh.join({ url, jwt: async () => jwt })).status().isReachable",
        url=url,
        jwt=jwt,
    )
    giving_up = """
        const stop = new AbortController();
        const onPending = () => stop.abort();
        return failure(() => Mesh.join({ ...options, signal: stop.signal, onPending }));
    """
    assert js.run(giving_up, options=invitation(mesh))["name"] == "AbortError"


def test_mistakes_are_named(js, mesh):
    options = invitation(mesh)
    for expression, name, words in [
        ("Mesh.join({ ...options, stateDir: 'a' })", "TypeError", "unknown field `stateDir`"),
        ("Mesh.join({ ...options, jwt: 'a' })", "TypeError", "only one of"),
        ("Mesh.join({ url: options.url })", "MeshError", "give a token"),
        ("Mesh.join({ ...options, token: 'wrong' })", "MeshError", "rejected the enrollment"),
        ("Mesh.join({ ...options, url: 'http://127.0.0.1:1' })", "MeshError", "could not reach"),
        ("mesh.mcp('calc', { peer: 'nobody' })", "TypeError", "peer"),
        ("mesh.mcp({ service: 'calc' })", "TypeError", "must be a string"),
        ("mesh.agent('a').get(5)", "TypeError", "must be a string"),
        ("mesh.mcp('calc').then((calc) => calc.call('add', [1]))", "TypeError", "an object"),
        ("mesh.agent('a').send({ text: 'hi' })", "TypeError", "a message is"),
        ("mesh.serveMcp('a', [{ name: 'b' }])", "TypeError", "needs the function run"),
    ]:
        error = js.failure(expression, options=options)
        assert (error["name"], words in error["message"]) == (name, True), error

    statuses = js.run("const seen = collect(mesh.watch()); await mesh.close(); return seen")
    assert statuses[-1]["isClosed"]


def test_node_runs_while_its_member_is_open_and_ends_once_it_is_closed(mesh, start_node):
    node = start_node()
    node.join(mesh)
    node.run("""
        await (await mesh.mcp("calc")).tools();
        const answer = () => void setTimeout(() => mesh.close());
        await mesh.acceptA2a("agent", { description: "Leaves.", answer });
    """)
    node.process.child.stdin.close()
    mesh.join("rust").ok("a2a", addr=node.peer_id, operation="send", text="bye")
    assert node.process.child.wait(DEADLINE) == 0
