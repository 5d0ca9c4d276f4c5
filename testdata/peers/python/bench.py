"""Meshling against its peers. Arguments keep only the rows whose titles contain one of them.

Each round takes one figure from each side of each row, in turn. A ratio is taken within a round,
and a row gives the median of its rounds, with the lowest and the highest.
"""

import base64
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from authz_cases import KEY, mint, raw
from bench_harness import Harness
from bench_web import Pages
from processes import HERE, Process, meshling, wait_until

ROUNDS = 9
Figure = Callable[[], float]


@dataclass
class Row:
    title: str
    unit: str
    ours: Figure
    peer: str
    theirs: Figure
    rounds: int = ROUNDS
    taken: list[tuple[float, float]] = field(default_factory=list)

    def take(self, is_ours_first: bool) -> None:
        first, second = (self.ours, self.theirs) if is_ours_first else (self.theirs, self.ours)
        one, other = first(), second()
        self.taken.append((one, other) if is_ours_first else (other, one))

    def __str__(self) -> str:
        """The ratio is how many times better ours is."""
        ratios = sorted(a / b if self.unit.endswith("/s") else b / a for a, b in self.taken)
        ours, theirs = (
            f"{short(statistics.median(side))} {self.unit}"
            for side in zip(*self.taken, strict=True)
        )
        spread = f"{short(statistics.median(ratios))} ({short(ratios[0])} to {short(ratios[-1])})"
        return f"| {self.title} | {ours} | {self.peer} | {theirs} | {spread} |"


def short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def peak_memory(process: Process) -> float:
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def asking(process: Process, cmd: str, **members: Any) -> Figure:
    return lambda: float(process.ok(cmd, **members)["value"])


class Stage:
    """The shared platform, and the contenders that have been started on it."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack, self.numbers = stack, itertools.count()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        platform = Process([os.environ["BENCH"], "platform"])
        stack.callback(platform.stop)
        self.platform = platform.ready

    def start(self, sdk: str, role: str, **variables: str) -> Process:
        programs = {
            "rust": [os.environ["BENCH"] + ("-member" if role == "member" else "")],
            "go": [os.environ["GO_PEER"]],
            "python": [sys.executable, str(HERE / "bench_peer.py")],
            "binding": [os.environ["WHEEL_PYTHON"], str(HERE / "bench_binding.py")],
        }
        return self.launch([*programs[sdk], role], **variables)

    def expose(self) -> Process:
        """The `meshling` command, accepting for a backend that is never called."""
        backend = self.platform["environment"]["SWARMD_BASE_URL"]
        command = meshling("expose", "a2a://agent", "--forward", backend, "--json")
        return self.launch(command, RUST_LOG="error")

    def launch(self, command: list[str], **variables: str) -> Process:
        folder = str(self.folder / str(next(self.numbers)))
        state = {"AGENTMESH_STATE_DIR": folder, "AGENTMESH_SDK_STATE_DIR": folder}
        environment = {**self.platform["environment"], **state, "GO_PEER_UNLIMITED": "1"}
        process = Process(command, environment | variables)
        self.stack.callback(process.stop)
        assert process.ready
        return process

    def pair(
        self, sdk: str, role: str = "member", **variables: str
    ) -> Callable[[str, int], Figure]:
        caller, answerer = (self.start(sdk, role, **variables) for _ in range(2))
        return lambda cmd, count: asking(caller, cmd, addr=answerer.peer_id, count=count)

    def workspace(self, name: str) -> Path:
        calc = {
            "id": "calc",
            "transport": "stdio",
            "command": [os.environ["BENCH"], "upstream"],
            "permission": "open",
        }
        head = {
            "apiVersion": "swarmkit/v1",
            "kind": "Workspace",
            "metadata": {"id": "bench", "name": "Bench"},
        }
        (self.folder / name).mkdir()
        (self.folder / name / "workspace.yaml").write_text(
            json.dumps({**head, "mcp_servers": [calc]})
        )
        return self.folder / name

    def swarmkit(self) -> str:
        with socket.create_server(("127.0.0.1", 0)) as vacant:
            host, port = vacant.getsockname()
        command = [
            os.environ["SWARMKIT"],
            "serve",
            str(self.workspace("swarmkit")),
            "--host",
            host,
            "--port",
            str(port),
        ]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.callback(server.kill)

        def is_up() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((host, port)) == 0

        wait_until(is_up)
        return f"http://{host}:{port}"


def start_up(stage: Stage) -> Iterator[Row]:
    def joined(start: Callable[[], Process], unit: str) -> float:
        since = time.perf_counter()
        member = start()
        figures = {"ms": (time.perf_counter() - since) * 1000, "MiB": peak_memory(member)}
        member.kill()
        return figures[unit]

    def row(title: str, unit: str, start: Callable[[], Process]) -> Row:
        theirs = partial(joined, partial(stage.start, "python", "member"), unit)
        return Row(title, unit, partial(joined, start, unit), "agentmesh-p2p", theirs)

    program = partial(stage.start, "rust", "member")
    yield row("Process start to joined", "ms", program)
    yield row("Peak memory of a joined agent", "MiB", program)
    yield row("Peak memory of `meshling expose`", "MiB", stage.expose)
    script = partial(stage.start, "binding", "member")
    yield row("From Python, process start to joined", "ms", script)
    yield row("From Python, peak memory of a joined agent", "MiB", script)


def on_the_mesh(stage: Stage) -> Iterator[Row]:
    rust, python, go, bare = (
        stage.pair("rust"),
        stage.pair("python"),
        stage.pair("go"),
        stage.pair("rust", "bare"),
    )
    calc = {"addr": stage.platform["provider"]}
    ours, theirs = (
        asking(stage.start("rust", "member"), "mcp", **calc, count=1000),
        stage.start("python", "member"),
    )
    yield Row(
        "MCP tool call",
        "µs",
        ours,
        "agentmesh-p2p, `call_tool`",
        asking(theirs, "mcp", **calc, count=30),
    )
    yield Row(
        "MCP tool call",
        "µs",
        ours,
        "agentmesh-p2p, a session held open",
        asking(theirs, "held", **calc, count=100),
    )
    yield Row("A2A message", "µs", rust("a2a", 1000), "agentmesh-p2p", python("a2a", 50))
    yield Row("A2A message", "µs", rust("a2a", 1000), "a bare relayed stream", bare("a2a", 1000))
    late, bare_stream = rust("late_answer", 3), bare("a2a", 1000)
    yield Row("A2A answer, after 500 ms of work", "µs", late, "a bare relayed stream", bare_stream)
    yield Row("HTTP request", "µs", rust("get", 1000), "a bare relayed stream", bare("get", 1000))
    yield Row(
        "Requests at 64 in flight", "/s", rust("load", 12800), "the Go test peer", go("load", 12800)
    )
    yield Row(
        "Streamed body",
        "MB/s",
        rust("download", 256),
        "a bare relayed stream",
        bare("download", 256),
    )

    def peak_after(mebibytes: int) -> float:
        ends = [stage.start("rust", "member") for _ in range(2)]
        ends[0].ok("download", addr=ends[1].peer_id, count=mebibytes)
        peak = max(map(peak_memory, ends))
        for end in ends:
            end.kill()
        return peak

    yield Row(
        "Peak memory, streaming 1 GiB",
        "MiB",
        lambda: peak_after(1024),
        "Meshling, 100 MiB",
        lambda: peak_after(100),
    )


def on_a_far_path(stage: Stage) -> Iterator[Row]:
    """These take seconds each, and vary little, so they have fewer rounds."""
    far, source = stage.platform["far"], stage.start("rust", "tcp")
    rust = stage.pair("rust", BENCH_ROUTER=far["router_halfway"])
    go = stage.pair("go", GO_PEER_ROUTER=far["router_halfway"])

    def row(title: str, unit: str, ours: Figure, peer: str, theirs: Figure) -> Row:
        return Row(f"At 200 ms, {title}", unit, ours, peer, theirs, rounds=3)

    def tcp(cmd: str, count: int) -> Figure:
        return asking(source, cmd, port=far["tcp_port"], count=count)

    body, result = 192, 6_000_000
    for peer, theirs in [
        ("plain TCP", tcp("download", body)),
        ("the Go test peer", go("download", body)),
    ]:
        yield row(f"a body of {body} MiB", "MB/s", rust("download", body), peer, theirs)
    for title, cmd in [("a 6 MB result", "result"), ("a session's first 6 MB", "first_result")]:
        yield row(title, "MB/s", rust(cmd, result), "plain TCP", tcp("result", result))
    for title, ours in [
        ("a small call beside that result", rust("beside_a_result", result)),
        ("a small call beside a long body", rust("beside_a_body", 128)),
    ]:
        yield row(title, "ms", ours, "a round trip of plain TCP", tcp("round_trip", 1))

    def round_trips(sdk: str) -> Figure:
        """What the path adds to a start on loopback, which leaves the processor's time out."""
        member, variables = stage.start(sdk, "member"), stage.platform["environment"]
        token_path = variables["AGENTMESH_BOOTSTRAP_TOKEN_PATH"]
        provider = stage.platform["provider"]
        start = partial(asking, member, "start", addr=provider, token_path=token_path)
        near = start(url=variables["AGENTMESH_CONTROL_PLANE_URL"], router=far["near_router"])
        distant = start(url=far["control_plane"], router=far["router"])
        return lambda: (distant() - near()) / 0.2

    ours, theirs = round_trips("rust"), round_trips("python")
    yield row("start to first answer", "round trips", ours, "agentmesh-p2p", theirs)


def authorization_case(peer: str, rules: int, callers: int, repeats: int) -> dict[str, Any]:
    """One rule in twenty applies to the caller."""

    def token(*facts: str) -> str:
        usual = [
            "expiration(2999-01-01T00:00:00Z)",
            f'node("{peer}")',
            f'client_peer_id("{peer}")',
            'role("mesh:role:node")',
        ]
        return base64.b64encode(bytes(mint([*usual, *facts]).to_bytes())).decode()

    grants = [
        'role("team-0")',
        'granted_service_exact("a2a", "agent")',
        'granted_target_exact("group", "eng")',
    ]
    return {
        "key": raw(KEY).hex(),
        "own": token('group("eng")'),
        "peer_id": peer,
        "rules": [
            f'granted_service_exact("mcp", "service-{n}") <- role("team-{n % 20}")'
            for n in range(rules)
        ],
        "callers": [token(*grants) for _ in range(callers)] * repeats,
    }


def off_the_mesh(stage: Stage) -> Iterator[Row]:
    with chdir(stage.workspace("meshling")):
        rust, server, python = (stage.start(sdk, "direct") for sdk in ["rust", "rust", "python"])
    for who, callers, repeats in [("seen before", 1, 100), ("new", 100, 1)]:
        for rules in [0, 100, 1000]:
            case = authorization_case(stage.platform["provider"], rules, callers, repeats)
            ours, theirs = (asking(side, "authorize", **case) for side in [rust, python])
            yield Row(
                f"Authorizing a caller, {who}, {rules:,} rules", "µs", ours, "agentmesh-p2p", theirs
            )
    relay = stage.platform["environment"]["SWARMD_BASE_URL"].removeprefix("http://")
    for peer, theirs in [
        ("swarmd-sdk", asking(python, "swarmd", count=1000)),
        ("prepared bytes on a socket", asking(rust, "bare_post", host=relay, count=1000)),
    ]:
        yield Row("Swarmd tool call", "µs", asking(rust, "swarmd", count=1000), peer, theirs)
    ours = asking(rust, "invoke", url=server.ready["url"], count=1000)
    yield Row(
        "Connections invoke",
        "µs",
        ours,
        "`swarmkit serve`",
        asking(rust, "invoke", url=stage.swarmkit(), count=100),
    )
    many, few = (asking(rust, "list", tools=tools, count=5) for tools in [10_000, 1000])
    yield Row("Listing 1,000 tools", "µs", few, "Meshling, 10,000 tools", many)


def from_python(stage: Stage) -> Iterator[Row]:
    ours, theirs = (stage.start(sdk, "member") for sdk in ["binding", "python"])
    calc = {"addr": stage.platform["provider"]}
    call = asking(ours, "mcp", **calc, count=1000)
    for peer, cmd, count in [("`call_tool`", "mcp", 30), ("a session held open", "held", 100)]:
        other = asking(theirs, cmd, **calc, count=count)
        yield Row("From Python, MCP tool call", "µs", call, f"agentmesh-p2p, {peer}", other)
    sent, other = stage.pair("binding")("a2a", 1000), stage.pair("python")("a2a", 50)
    yield Row("From Python, A2A message", "µs", sent, "agentmesh-p2p", other)
    call, other = (
        asking(stage.start(sdk, "direct"), "swarmd", count=1000) for sdk in ["binding", "python"]
    )
    yield Row("From Python, Swarmd tool call", "µs", call, "swarmd-sdk", other)


def in_a_browser(stage: Stage) -> Iterator[Row]:
    # Setting it up takes a while, so that waits until one of these rows is taken.
    pages = cache(lambda: Pages(stage.stack, stage.folder))

    def row(title: str, unit: str, measure: Callable[[Pages, str], float]) -> Row:
        return Row(
            f"In Chromium, {title}",
            unit,
            lambda: measure(pages(), "meshling"),
            "our js-libp2p peer",
            lambda: measure(pages(), "js-libp2p"),
        )

    yield row("load to joined, at a first visit", "ms", Pages.first_visit)
    yield row("load to joined, at a later visit", "ms", Pages.later_visit)
    yield row("a relayed HTTP request", "µs", Pages.call)


def with_a_task_store(stage: Stage) -> Iterator[Row]:
    database = stage.start("rust", "database")
    # It must end by itself, or its server would outlive it.
    assert database.child.stdin
    stage.stack.callback(database.child.wait)
    stage.stack.callback(database.child.stdin.close)
    callers = stage.start("rust", "callers")

    def rate(agent: Process) -> Figure:
        return asking(callers, "load", url=agent.ready["url"], count=1000)

    def places(side: str) -> list[str]:
        return ["", str(stage.folder / f"{side}.db"), database.ready["url"]]

    stores = ["memory", "SQLite", "PostgreSQL"]
    for store, ours, theirs in zip(stores, places("ours"), places("theirs"), strict=True):
        rust = stage.start("rust", "agent", BENCH_STORE=ours)
        python = stage.launch([sys.executable, str(HERE / "bench_agent.py")], BENCH_STORE=theirs)
        yield Row(f"A2A tasks, in {store}", "/s", rate(rust), "a2a-sdk", rate(python))


def as_a_gateway(stage: Stage) -> Iterator[Row]:
    def harness(command: list[str], prefix: str = "") -> Harness:
        started = Harness(command, prefix)
        stage.stack.callback(started.child.terminate)
        return started

    server = [os.environ["BENCH"], "upstream"]
    ours = harness(meshling("mcp", "--workspace", str(stage.workspace("gateway"))), "calc__")
    direct = harness(server)
    proxy = [os.environ["FASTMCP_PYTHON"], str(HERE / "fastmcp_proxy.py"), *server]
    fastmcp = harness(["env", "FASTMCP_CHECK_FOR_UPDATES=off", *proxy])
    for title, tool, count in [("a small call", "add", 2000), ("a 400 KB result", "table", 100)]:
        for peer, theirs in [
            ("a direct connection", partial(direct.time, tool, count)),
            ("FastMCP's proxy", partial(fastmcp.time, tool, count // 20)),
        ]:
            title_of_row = f"`meshling mcp`, {title}"
            yield Row(title_of_row, "µs", partial(ours.time, tool, count), peer, theirs)


def main(wanted: list[str]) -> None:
    with ExitStack() as stack:
        stage = Stage(stack)
        groups = [
            start_up,
            on_the_mesh,
            on_a_far_path,
            off_the_mesh,
            from_python,
            in_a_browser,
            with_a_task_store,
            as_a_gateway,
        ]
        rows = [row for group in groups for row in group(stage)]
        titles = sorted({row.title for row in rows})
        for word in wanted:
            if not any(word in title.lower() for title in titles):
                sys.exit("\n  ".join([f"no row has {word!r} in its title. They are:", *titles]))
        if wanted:
            rows = [row for row in rows if any(word in row.title.lower() for word in wanted)]
        for number in range(ROUNDS):
            print(f"round {number + 1} of {ROUNDS}", file=sys.stderr)
            for row in rows:
                if number < row.rounds:
                    row.take(is_ours_first=number % 2 == 0)
    print(
        "| Measure | Meshling | Against | Its figure | Ratio |\n|---|---|---|---|---|",
        *rows,
        sep="\n",
    )


if __name__ == "__main__":
    main([word.lower() for word in sys.argv[1:]])
