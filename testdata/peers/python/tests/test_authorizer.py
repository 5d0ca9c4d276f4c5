import json
import subprocess

from agent_mesh.authorizer import BASELINE_DATALOG

from authz_cases import generate
from processes import HERE, meshling


def test_our_authorizer_gives_the_python_sdks_verdicts(report):
    cases = generate(seed=2, count=5000)
    lines = "".join(json.dumps(case) + "\n" for case in cases)
    command = meshling("authz", "check", "--jsonl")
    output = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    ours = [json.loads(line) for line in output.stdout.splitlines()]

    pairs = zip(cases, ours, strict=True)
    assert [(our, case) for case, our in pairs if case["allowed"] != our["allowed"]] == []
    allowed = sum(case["allowed"] for case in cases)
    report(f"{len(cases)} verdicts agree: {allowed} allowed, {len(cases) - allowed} denied")
    assert 1000 < allowed < len(cases) - 1000


def test_our_baseline_is_the_python_sdks():
    source = (HERE / "../../../crates/authz/baseline.datalog").read_text()
    ours = [line.rstrip(";") for line in source.splitlines() if line and line[:2] != "//"]
    checks = [BASELINE_DATALOG[f"{name}_check"] for name in ["replay", "time", "target"]]
    lists = ["policies", "rules", "http_rules", "target_fact_rules", "publish_policies"]
    assert ours == checks + [entry for name in lists for entry in BASELINE_DATALOG[name]]
