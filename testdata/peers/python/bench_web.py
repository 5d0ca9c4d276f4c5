"""The npm package and our js-libp2p peer, each as a page in Chromium, on a Go router."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

from browser import Tab
from go_routers import go_router
from logins import Person
from processes import HERE, Mesh, runner
from web_app import build, invitation, serving

CALLING = """(async () => {
    const { get } = await joined;
    const call = async () => {
        if (!(await get()).endsWith('{"sdk":"rust"}')) throw new Error("a wrong answer");
    };
    for (let count = 0; count < 200; count++) await call();
    const since = performance.now();
    for (let count = 0; count < 500; count++) await call();
    return ((performance.now() - since) / 500) * 1000;
})()"""


class Pages:
    """Each figure is taken in a new profile. `side` is `meshling` or `js-libp2p`."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        project = folder / "project"
        build(project)
        (project / "peers").symlink_to((HERE / "../js").resolve())
        subprocess.run(
            ["npx", "vite", "build", "bench", "--logLevel", "error"], cwd=project, check=True
        )
        self._site = stack.enter_context(serving(project / "bench/dist"))

        mesh = Mesh(folder, "--routers", "0")
        stack.callback(mesh.stop)
        router = go_router(mesh, "ws").ready["addresses"][0]
        peer = mesh.start([os.environ["BENCH"] + "-member"]).peer_id
        assert mesh.start(runner("rust", "enroll"), "js").child.wait() == 0
        key = base64.b64encode((folder / "js/identity.key").read_bytes()).decode()
        token = json.loads((folder / "js/credential.json").read_text())["biscuit"]
        self._queries = {
            "meshling": {**invitation(mesh), "state": "bench", "peer": peer},
            "js-libp2p": {"key": key, "token": token, "router": router, "peer": peer},
        }
        self._browser = Person()
        stack.callback(self._browser.stop)

    def first_visit(self, side: str) -> float:
        """Milliseconds from the start of the navigation."""
        return self._figure(side, reloads=0, script="joined.then(({ after }) => after)")

    def later_visit(self, side: str) -> float:
        return self._figure(side, reloads=2, script="joined.then(({ after }) => after)")

    def call(self, side: str) -> float:
        """Microseconds for each."""
        return self._figure(side, reloads=0, script=CALLING)

    def _figure(self, side: str, reloads: int, script: str) -> float:
        tab = Tab.of_new_profile(self._browser)
        tab.do("open", url=f"{self._site}{side}.html?{urlencode(self._queries[side])}")
        for _ in range(reloads):
            tab.evaluate("joined.then(() => {})")
            tab.do("reload")
        figure = float(tab.evaluate(script))
        self._browser.ok("close_others")
        return figure
