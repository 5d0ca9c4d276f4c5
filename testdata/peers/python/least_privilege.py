"""A development mesh on which each caller has a role of its own, with only the grants it names."""

import json
from pathlib import Path
from typing import Any

from processes import Mesh, Process, runner
from shell import run

CATALOG = "system://mesh.catalog"
# Providers may call nothing.
NODE = {
    "name": "mesh:role:node",
    "allowed_publish": ["mcp://calc", "mcp://work", "mcp://words", "a2a://agent", "a2a://words"],
    "allowed_labels": ["region=*"],
}


class LeastPrivilege(Mesh):
    def __init__(self, folder: Path, *arguments: str) -> None:
        self.policy_file = folder / "policy.json"
        self.roles: list[dict[str, Any]] = [NODE]
        self._write_policy()
        super().__init__(folder, "--policy", str(self.policy_file), *arguments)

    def reload(self) -> None:
        self._write_policy()
        self.operate("reload")

    def add_role(self, services: list[str], peers: list[str], **others: object) -> str:
        name, targets = f"caller-{len(self.roles)}", [f"node:{peer}" for peer in peers]
        grants = {"allowed_services": services, "allowed_targets": targets, **others}
        self.roles.append({"name": name, **grants})
        self.reload()
        return name

    def caller(self, services: list[str], peers: list[str], **others: object) -> dict[str, str]:
        """Enrolls a member, and returns its environment."""
        role = self.add_role(services, peers, **others)
        environment = self.environment(role, bootstrap_token_path=self.operate(f"token {role}"))
        enrolled = run(environment, "enroll", "--role", role)
        assert enrolled.code == 0, enrolled.stderr
        return environment

    def resume(self, sdk: str, caller: dict[str, str], **settings: str) -> Process:
        """The conformance runner, as that member."""
        return self.start(runner(sdk), caller["AGENTMESH_STATE_DIR"], **settings)

    def _write_policy(self) -> None:
        self.policy_file.write_text(json.dumps({"roles": self.roles}))
