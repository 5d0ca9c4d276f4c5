"""Odd but plausible servers, given to the official clients and to ours."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway import gateway, workspace
from odd_server import ON_STDIO, OVER_HTTP, RESULTS
from processes import HERE, Process, meshling

ODD = [sys.executable, "-S", str(HERE / "odd_server.py")]
OFFICIAL = {
    "typescript": ["node", str(HERE.parent / "js/verdicts.js")],
    "python": [sys.executable, str(HERE / "verdicts.py")],
}
# A client that cannot read an answer waits for it, so this is how long a refusal takes.
LIMIT = 20


def official_verdicts(servers_for):
    """The cases in which each official client got its "hi"."""

    def accepted_by(client):
        order = json.dumps({"limit": LIMIT, "servers": servers_for(client)})
        run = subprocess.run(OFFICIAL[client], input=order + "\n", capture_output=True, text=True)
        assert run.stdout, run.stderr
        return {case for case, text in json.loads(run.stdout).items() if "hi" in (text or "")}

    with ThreadPoolExecutor() as pool:
        return dict(zip(OFFICIAL, pool.map(accepted_by, OFFICIAL), strict=True))


@pytest.fixture(scope="module")
def places():
    """Where each case's server is, for a client of some name."""
    web = Process([*ODD, "http"])
    url = web.ready["url"]
    yield lambda client: {
        **{f"stdio {case}": [*ODD, "stdio", case] for case in ON_STDIO},
        **{f"http {case}": f"{url}/{case}/{client}" for case in OVER_HTTP},
    }
    web.stop()


@pytest.fixture(scope="module")
def directly(places):
    def server(place):
        return {"tool": "hello", "url" if isinstance(place, str) else "command": place}

    return official_verdicts(
        lambda client: {case: server(place) for case, place in places(client).items()}
    )


def test_we_accept_whatever_an_official_client_does(places, directly, tmp_path, report):
    def accepts(case, place):
        folder = workspace(tmp_path / case, s=place)
        call = meshling("call", "s__hello", "--timeout", f"{LIMIT}s", "--workspace", folder)
        return subprocess.run(call, capture_output=True).stdout == b"hi\n"

    cases = places("ours")
    ours = {case for case, place in cases.items() if accepts(case, place)}
    for accepted in directly.values():
        assert {"stdio plain", "http plain", "http legacy"} <= accepted < set(cases)
    assert sorted(set.union(*directly.values()) - ours) == []
    counts = ", ".join(f"{client} {len(accepted)}" for client, accepted in directly.items())
    report(f"of {len(cases)} odd servers: {counts}, ours {len(ours)}")


def test_no_official_client_loses_a_server_by_going_through_us(directly, tmp_path):
    def servers(client):
        return {
            f"stdio {case}": {
                "tool": "s__hello",
                "command": gateway(tmp_path / f"{client} {case}", s=[*ODD, "stdio", case]),
            }
            for case in RESULTS
        }

    for client, accepted in official_verdicts(servers).items():
        assert sorted((directly[client] & set(servers(client))) - accepted) == [], client


def test_no_odd_tool_costs_an_official_client_the_others(tmp_path):
    odd = [case for case, results in RESULTS.items() if "tools/list" in results]
    names = {case.replace("_", "-"): [*ODD, "stdio", case] for case in ["plain", *odd]}
    server = {"tool": "plain__hello", "command": gateway(tmp_path, **names)}
    modes = {mode: {**server, "mode": mode} for mode in ["legacy", "auto"]}
    assert official_verdicts(lambda _: modes) == {client: set(modes) for client in OFFICIAL}
