"""All of MCP through `meshling mcp`: the official clients get what they get directly."""

import base64
import functools
import gzip
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from gateway import gateway
from processes import HERE, Mesh, Process, meshling, wait_until

JS = HERE.parent / "js"
EVERYTHING, FILESYSTEM = (
    ["node", str(JS / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")]
    for name in ["everything", "filesystem"]
)
CLIENTS = {
    "typescript": ["node", str(JS / "tour.js")],
    "python-legacy": [sys.executable, str(HERE / "tour.py"), "legacy"],
    "python-auto": [sys.executable, str(HERE / "tour.py"), "auto"],
}
# It speaks 2026-07-28 to the gateway, though not to these servers.
MODERN = "python-auto"
TEXT = "demo://resource/dynamic/text/"
SIMULATED = re.compile(r"(\w+).level.message")


class Tour(Process):
    """A client, which is told the server's own names for tools and prompts."""

    def __init__(self, client, address, prefix="", name="ada", root=None, environment=None):
        self.name, self.root, self.prefix = name, root or f"file:///rooms/{name}", prefix
        super().__init__([*CLIENTS[client], name, self.root, *address], environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Only a client that leaves by itself ends its server.
        with suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self.child.stdin.close()
            self.child.wait(10)
        self.stop()

    def do(self, cmd, **params):
        return self.ok(cmd, **params)["result"]

    def use(self, cmd, name, /, **arguments):
        return self.do(cmd, name=self.prefix + name, arguments=arguments)

    def call(self, tool, /, **arguments):
        result = self.use("call", tool, **arguments)
        assert not result.get("isError"), result
        return result

    def named(self, kind):
        listed = sorted(self.do(kind), key=lambda item: item["name"])
        assert all(item["name"].startswith(self.prefix) for item in listed)
        return [{**item, "name": item["name"].removeprefix(self.prefix)} for item in listed]

    def heard(self, kind, having=""):
        return [event for event in self.do("heard", kind=kind) if re.search(having, str(event))]

    def hears(self, kind, having="", count=1):
        wait_until(lambda: len(self.heard(kind, having)) >= count)
        return self.heard(kind, having)

    def provoke(self, toggle, kind, having):
        """Has the server send one more event. It sends one at once, and then every 5 seconds."""
        before = len(self.heard(kind, having))
        self.call(toggle)
        event = self.hears(kind, having, before + 1)[-1]
        self.call(toggle)
        return event

    def provoke_log(self):
        return self.provoke("toggle-simulated-logging", "logs", SIMULATED)

    def provoke_update(self, uri):
        return self.provoke("toggle-subscriber-updates", "updates", uri)


def text(result):
    return "\n".join(block.get("text", "") for block in result["content"])


# Each feature asserts that what it saw has substance, and returns all of it for comparison.


def tools(tour):
    listed = tour.named("tools")
    # The server offers these only to a client that declares what they need.
    needy = {"get-roots-list", "trigger-sampling-request", "trigger-url-elicitation"}
    assert needy < {tool["name"] for tool in listed}
    echo, failure = tour.call("echo", message="é\u2028😀"), tour.use("call", "echo")
    assert text(echo) == "Echo: é\u2028😀" and failure["isError"]
    return listed, echo, failure


def images(tour):
    result = tour.call("get-annotated-message", messageType="error", includeImage=True)
    image = result["content"][1]
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG") and image["annotations"]
    return result


def structured_output(tour):
    result = tour.call("get-structured-content", location="Chicago")
    assert set(result["structuredContent"]) == {"temperature", "conditions", "humidity"}
    return result


def progress(tour):
    tour.use("begin", "trigger-long-running-operation", duration=0.3, steps=3)
    result = tour.do("finish")
    assert tour.hears("progress", count=3) == [[1, 3], [2, 3], [3, 3]]
    return result


def instructions(tour):
    own = Path(EVERYTHING[1]).with_name("docs").joinpath("instructions.md").read_text()
    assert len(own) > 500 and own in tour.ready["instructions"]


def resources(tour):
    # `links` adds a resource of another kind.
    listed = {item["uri"]: item for item in tour.do("resources") if "/session/" not in item["uri"]}
    read = {uri: tour.do("read", uri=uri) for uri in listed}
    assert len(read) > 3 and all(result["contents"][0]["text"] for result in read.values())
    return listed, read


def templates(tour):
    listed = sorted(tour.do("templates"), key=lambda item: item["uriTemplate"])
    blob, plain = (tour.do("read", uri=item["uriTemplate"].format(resourceId=7)) for item in listed)
    assert blob["contents"][0]["blob"].startswith("Resource 7:")
    assert plain["contents"][0]["text"].startswith("Resource 7:")
    return listed, blob, plain


def links(tour):
    made = tour.call("gzip-file-as-resource", name="a.gz", data="data:text/plain,squeeze")
    found = made["content"] + tour.call("get-resource-links", count=2)["content"][1:]
    assert [link["type"] for link in found] == ["resource_link"] * 3
    opened = [tour.do("read", uri=link["uri"]) for link in found]
    assert gzip.decompress(opened[0]["contents"][0]["blob"].encode("latin1")) == b"squeeze"
    wait_until(lambda: found[0]["uri"] in [item["uri"] for item in tour.do("resources")])
    return found, opened


def prompts(tour):
    listed = tour.named("prompts")
    filled = tour.use("prompt", "args-prompt", city="Århus")
    embedding = tour.use("prompt", "resource-prompt", resourceType="Text", resourceId="2")
    assert len(listed) == 4 and "Århus" in filled["messages"][0]["content"]["text"]
    assert embedding["messages"][1]["content"]["resource"]["uri"] == f"{TEXT}2"
    return listed, filled, embedding


def completion(tour):
    of_prompt = tour.do(
        "complete",
        ref={"type": "ref/prompt", "name": f"{tour.prefix}completable-prompt"},
        argument={"name": "name", "value": "E"},
        context={"arguments": {"department": "Sales"}},
    )
    of_template = tour.do(
        "complete",
        ref={"type": "ref/resource", "uri": TEXT + "{resourceId}"},
        argument={"name": "resourceId", "value": "3"},
    )
    assert [r["completion"]["values"] for r in (of_prompt, of_template)] == [["Eve"], ["3"]]
    return of_prompt, of_template


def sampling(tour):
    result = tour.call("trigger-sampling-request", prompt="why?", maxTokens=9)
    [question] = tour.heard("questions")
    assert question["maxTokens"] == 9 and "ada says so" in text(result)
    return question, result


def form_elicitation(tour):
    result = tour.call("trigger-elicitation-request")
    [question] = tour.heard("questions")
    assert len(question["requestedSchema"]["properties"]) > 10 and "Name: ada" in text(result)
    return question, result


def url_elicitation(tour):
    result = tour.call("trigger-url-elicitation", url="https://a.test/in", elicitationId="e1")
    [question] = tour.heard("questions")
    assert question["url"] == "https://a.test/in" and "User completed" in text(result)
    return question, result


def url_required(tour):
    arguments = {"url": "https://a.test/in", "errorPath": True}
    error = tour.ask("call", name=f"{tour.prefix}trigger-url-elicitation", arguments=arguments)
    assert error["code"] == -32042 and error["data"]["elicitations"][0]["mode"] == "url"
    return error["data"]


def roots(tour):
    result = tour.call("get-roots-list")
    assert re.findall(r"URI: (.*)", text(result)) == [tour.root]
    return result


def logs(tour):
    log = tour.provoke_log()
    # The level is random, and the text names it.
    assert SIMULATED.fullmatch(log.pop("data"))[1].lower() == log.pop("level")
    return log


def log_levels(tour):
    # The server logs each subscription as `info`.
    for level, uri in [("error", f"{TEXT}5"), ("debug", f"{TEXT}6")]:
        tour.do("level", level=level)
        tour.do("subscribe", uri=uri)
    [log] = tour.hears("logs", f"{TEXT}6")
    assert not tour.heard("logs", f"{TEXT}5")
    return log


def updates(tour):
    tour.do("subscribe", uri=f"{TEXT}9")
    assert tour.provoke_update(f"{TEXT}9") == f"{TEXT}9"


def task(tour):
    result = tour.use("task", "simulate-research-query", topic="python", ambiguous=True)
    [question] = tour.heard("questions")
    assert "Research Report: python (ada)" in text(result)
    return question, result["content"]


COMMON = [tools, images, structured_output, progress, instructions, resources, templates, links]
COMMON += [prompts, completion, sampling, form_elicitation, url_elicitation, roots, logs, updates]
# 2026-07-28 has neither this error nor a level that outlasts a request.
LEGACY = [*COMMON, url_required, log_levels]
FEATURES = {"typescript": [*LEGACY, task], "python-legacy": LEGACY, MODERN: [*COMMON, task]}
ROUTES = [(client, route) for route in ["workspace", "mesh", "listen"] for client in CLIENTS]
ROUTES += [("typescript", "only")]


def visit(feature, tour):
    tour.do("forget")
    return feature(tour)


@pytest.fixture(scope="module")
def direct():
    """What a client sees of a feature with nothing in between."""
    with ExitStack() as stack:
        tour = functools.cache(lambda kind: stack.enter_context(Tour(kind, ["--", *EVERYTHING])))
        seen = functools.cache(lambda client, feature: visit(feature, tour(client)))
        # Only the TypeScript client can make a task itself.
        yield lambda client, feature: seen("typescript" if feature is task else client, feature)


def listen(stack, folder):
    """Starts a gateway on HTTP, and returns the address at which a harness finds it."""
    server = Process([*gateway(folder, s=EVERYTHING), "--listen", "127.0.0.1:0", "--json"])
    stack.callback(server.stop)
    url, token = server.ready["url"], Path(server.ready["token_path"]).read_text().strip()
    # A modern client has no session, so it names itself.
    return lambda client, name: [f"{url}/{name}" if client == MODERN else url, token]


def connect(stack, client, route, folder):
    if route == "listen":
        return Tour(client, listen(stack, folder)(client, "ada"), "s__")
    if route == "mesh":
        mesh = Mesh(folder)
        stack.callback(mesh.stop)
        expose = meshling("expose", "mcp://s", "--announce", "--json", "--", *EVERYTHING)
        assert mesh.start(expose).ready
        command = meshling("mcp", "--allow", "mesh_s__*", "--deadline", "50s")
        return Tour(client, ["--", *command], "mesh_s__", environment=mesh.environment("tour"))
    if route == "only":
        return Tour(client, ["--", *gateway(folder, s=EVERYTHING), "--only", "s"])
    return Tour(client, ["--", *gateway(folder, s=EVERYTHING)], "s__")


@pytest.fixture(scope="module")
def through(tmp_path_factory):
    """One client and gateway at a time, kept for as long as the tests ask for the same."""
    with ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def through(client, route):
            stack.close()
            folder = tmp_path_factory.mktemp(route)
            return stack.enter_context(connect(stack, client, route, folder))

        yield through


@pytest.mark.parametrize(("client", "feature"), [(c, f) for c in CLIENTS for f in FEATURES[c]])
def test_a_client_gets_the_feature_directly(client, feature, direct):
    direct(client, feature)


@pytest.mark.parametrize(
    ("client", "route", "feature"), [(c, r, f) for c, r in ROUTES for f in FEATURES[c]]
)
def test_it_gets_the_same_through_us(client, route, feature, direct, through):
    tour = through(client, route)
    assert tour.ready["modern"] == (client == MODERN)
    assert visit(feature, tour) == direct(client, feature)


@pytest.fixture(scope="module", params=["python-legacy", MODERN])
def pair(request, tmp_path_factory):
    """Two harnesses on one gateway. The first is always a legacy one."""
    with ExitStack() as stack:
        address = listen(stack, tmp_path_factory.mktemp("pair"))
        ada, bob = (
            stack.enter_context(Tour(client, address(client, name), "s__", name))
            for client, name in [("typescript", "ada"), (request.param, "bob")]
        )
        assert bob.ready["modern"] == (request.param == MODERN)
        yield ada, bob


@pytest.mark.parametrize("tool", ["sampling-request", "elicitation-request", "url-elicitation"])
def test_two_harnesses_get_only_their_own_questions(tool, pair):
    for tour in pair:
        tour.do("forget")
    # Both questions are open before either is answered. Each tool takes the arguments it knows.
    for tour in pair:
        tour.use("begin", f"trigger-{tool}", prompt=tour.name, url=f"https://{tour.name}.test/")
        tour.hears("questions")
    for tour in reversed(pair):
        seen = text(tour.do("finish"))
        [question] = tour.heard("questions")
        assert set(re.findall(r"\b(?:ada|bob)\b", seen)) == {tour.name}
        assert set(re.findall(r"\b(?:ada|bob)\b", str(question))) <= {tour.name}


def test_two_harnesses_keep_their_own_roots(pair):
    ada, bob = pair
    # Twice, since a server that has just started may ask a second time.
    for tour in pair * 2:
        roots(tour)
        tour.do("forget")
    ada.root = "file:///rooms/attic"
    ada.do("move", uri=ada.root)
    wait_until(lambda: ada.root in text(ada.call("get-roots-list")))
    assert roots(ada) != roots(bob)
    assert ada.heard("roots") and not bob.heard("roots")


def test_two_harnesses_get_only_their_own_updates(pair):
    ada, bob = pair
    adas, bobs, shared = (f"{TEXT}{number}" for number in [1, 2, 3])
    for tour, uri in [(ada, adas), (ada, shared), (bob, bobs), (bob, shared)]:
        tour.do("subscribe", uri=uri)
    bob.provoke_update(shared)
    ada.provoke_update(shared)
    ada.hears("updates", adas)
    bob.provoke_update(bobs)
    # Ada's own come in pairs, in either order, so one of Bob's for `shared` would be left over.
    assert len(ada.heard("updates", shared)) == len(ada.heard("updates", adas))
    assert set(ada.heard("updates")) == {adas, shared}
    assert set(bob.heard("updates")) == {bobs, shared}


def test_two_harnesses_get_only_their_own_logs(pair):
    ada, bob = pair
    # A modern client hears logs only during a call, so each has one that outlasts the test.
    for tour in pair:
        tour.use("begin", "trigger-long-running-operation", duration=45, steps=450)
        tour.hears("progress")
    # Each hears a log of its own after the other's, which a leak would have come before.
    bob.provoke_log()
    ada.do("subscribe", uri=f"{TEXT}4")
    ada.hears("logs", f"{TEXT}4")
    bob.provoke_log()
    bob.hears("progress", count=len(bob.heard("progress")) + 1)
    assert not ada.heard("logs", SIMULATED)
    assert not bob.heard("logs", f"{TEXT}4")


@pytest.mark.parametrize("route", ["directly", "workspace"])
@pytest.mark.parametrize("client", CLIENTS)
def test_the_filesystem_server_takes_its_folders_from_the_roots(client, route, tmp_path):
    first, second = folders = [tmp_path.resolve() / name for name in ["first one", "second"]]
    for folder in folders:
        folder.mkdir()
        (folder / "a.txt").write_text(folder.name)
    command, prefix = FILESYSTEM, ""
    if route == "workspace":
        command, prefix = gateway(tmp_path / "workspace", s=FILESYSTEM), "s__"

    def serves_only(inside, outside):
        # The server applies roots in the background.
        allowed = f"Allowed directories:\n{inside}"
        wait_until(lambda: text(tour.call("list_allowed_directories")) == allowed)
        assert text(tour.call("read_text_file", path=f"{inside}/a.txt")) == inside.name
        assert "Access denied" in text(tour.use("call", "read_text_file", path=f"{outside}/a.txt"))

    with Tour(client, ["--", *command], prefix, root=first.as_uri()) as tour:
        serves_only(first, second)
        if client != MODERN:
            tour.do("move", uri=second.as_uri())
            serves_only(second, first)


@pytest.mark.parametrize(
    ("way", "revisions"),
    [("workspace", "modern-only"), ("mesh", "modern-only"), ("swarmd", "both")],
)
def test_an_older_harness_answers_rounds_on_each_way(way, revisions, start, start_mesh, tmp_path):
    url = start(["node", str(JS / "fixture/main.js"), revisions]).ready["url"]
    command, environment = gateway(tmp_path / "workspace", s=url), None
    if way == "mesh":
        mesh = start_mesh()
        assert mesh.start(
            meshling("expose", "mcp://s", "--announce", "--json", "--forward", url)
        ).ready
        command, environment = meshling("mcp"), mesh.environment("tour")
    elif way == "swarmd":
        platform = start(meshling("dev", "swarmd", "--json"))
        assert platform.tell(f"add-mcp s {url}")["ok"] and platform.tell("grant s")["ok"]
        command = meshling("mcp")
        environment = {f"SWARMD_{name.upper()}": value for name, value in platform.ready.items()}

    with Tour("typescript", ["--", *command, "--only", "s"], environment=environment) as tour:
        answers = text(tour.call("test_input_required_result_multiple_inputs"))
        assert all(part in answers for part in ['"name":"ada"', "ada says so", tour.root])
        assert '"color":"ada"' in text(tour.call("test_input_required_result_multi_round"))
        tour.call("test_tool_with_logging")
        assert len(tour.hears("logs", count=3)) == 3
        assert tour.do("read", uri="test://static-text")["contents"][0]["text"]
        if revisions == "modern-only":
            # This tool runs only as a task, which asks a question first.
            assert "ada" in text(tour.call("test_tool_with_task"))
