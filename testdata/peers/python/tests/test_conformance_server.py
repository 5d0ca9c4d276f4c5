"""The official MCP conformance suite's server scenarios, directly and behind `meshling mcp`."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gateway import workspace
from processes import HERE, Process, meshling

JS = HERE.parent / "js"
SUITE = ["node", JS / "node_modules/@modelcontextprotocol/conformance/dist/index.js"]


def required_scenarios(revision):
    command = [*SUITE, "list", "--server", "--requirements", revision]
    listing = subprocess.check_output(command, text=True)
    section = listing.split("Server scenarios")[1].split("\n\n")[0]
    return re.findall(r"- (\S+)", section)


def run_suite(url, revision, folder):
    """Returns the checks of each scenario, whether the revision requires it or not."""
    command = [*SUITE, "server", "--url", url, "--requirements", revision, "-o", folder]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    results = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_text())
        for path in folder.glob("*/checks.json")
    }
    assert results, run.stdout[-4000:] + run.stderr[-2000:]
    return results


def faults(checks):
    """A warning counts, since several scenarios report a wrong answer as no more than that."""
    found = [
        f"{check['status']} {check['id']}: {check.get('errorMessage') or check.get('details')}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    # The suite adds this check to a scenario even if all of the scenario's own were skipped.
    own = [check["status"] for check in checks if check["id"] != "wire-schema-valid"]
    return found if found or "SUCCESS" in own else ["no check succeeded"]


def assert_all_pass(scenarios, results):
    assert scenarios
    found = [f"{name}: {fault}" for name in scenarios for fault in faults(results.get(name, []))]
    if found:
        pytest.fail("\n".join(found), pytrace=False)


@pytest.fixture(scope="module")
def fixture_url():
    server = Process(["node", str(JS / "fixture/main.js")])
    try:
        yield server.ready["url"]
    finally:
        server.stop()


@pytest.fixture(scope="module", params=["2025-11-25", "2026-07-28"])
def direct(request, fixture_url, tmp_path_factory):
    """One revision's run against the fixture itself, which both tests read."""
    results = run_suite(fixture_url, request.param, tmp_path_factory.mktemp("direct"))
    passed = sorted(name for name, checks in results.items() if not faults(checks))
    return SimpleNamespace(revision=request.param, results=results, passed=passed)


def test_the_fixture_passes_every_required_scenario_directly(direct, report):
    required = required_scenarios(direct.revision)
    assert_all_pass(required, direct.results)
    report(
        f"server conformance {direct.revision}: the fixture passed {len(direct.passed)}"
        f" of {len(direct.results)} scenarios, including the {len(required)} required"
    )


def test_what_the_fixture_passes_it_passes_behind_the_gateway(
    direct, fixture_url, start, tmp_path, report
):
    folder = workspace(tmp_path / "workspace", fixture=fixture_url)
    listen = ["--listen", "127.0.0.1:0", "--json"]
    gateway = start(meshling("mcp", "--only", "fixture", "--workspace", folder, *listen)).ready
    token = Path(gateway["token_path"]).read_text().strip()
    proxy = start([sys.executable, str(HERE / "bearer_proxy.py"), gateway["url"], token])
    results = run_suite(proxy.ready["url"], direct.revision, tmp_path / "results")
    assert_all_pass(direct.passed, results)
    report(f"server conformance {direct.revision}: all {len(direct.passed)} passed behind --only")
