"""The npm package in a user's project, and members that run it in Chromium or on Node."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from browser import Tab
from processes import DEADLINE, HERE, Mesh, Process


def build(project: Path) -> None:
    """Installs the packed package in a copy of the project, and type-checks and bundles that."""
    shutil.copytree(HERE / "../web-app", project, ignore=shutil.ignore_patterns("node_modules"))
    quietly = ["--silent", "--ignore-scripts", "--no-audit"]
    for step in [
        ["ci", *quietly],
        ["install", *quietly, os.environ["NPM_PACKAGE"]],
        ["run", "build"],
    ]:
        subprocess.run(["npm", *step], cwd=project, check=True, timeout=5 * DEADLINE)


class _Files(SimpleHTTPRequestHandler):
    extensions_map = {".wasm": "application/wasm", ".js": "text/javascript"}

    def end_headers(self) -> None:
        # Vite names each of these by its contents, so a real host lets them be cached.
        if self.path.startswith("/assets/"):
            self.send_header("cache-control", "max-age=31536000, immutable")
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[str]:
    """The URL of a folder's files."""
    files = functools.partial(_Files, directory=str(folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def invitation(mesh: Mesh) -> dict[str, str]:
    """The options that join `mesh`."""
    ready = mesh.process.ready
    token = Path(ready["bootstrap_token_path"]).read_text()
    return {"url": ready["control_plane_url"], "token": token}


class Scripts:
    """Runs JavaScript with the globals of `web-app/src/globals.ts`. After `join`, `mesh` is one."""

    peer_id = ""

    def evaluate(self, script: str) -> Any:
        raise NotImplementedError

    def state(self, name: str) -> str:
        raise NotImplementedError

    def run(self, body: str, **arguments: Any) -> Any:
        """`body` is that of an async function, which has these arguments."""
        names = ", ".join(arguments)
        return self.evaluate(f"(async ({{ {names} }}) => {{ {body} }})({json.dumps(arguments)})")

    def join(self, mesh: Mesh, **options: Any) -> None:
        joining = "globalThis.mesh = await Mesh.join(options); return mesh.peerId"
        self.peer_id = self.run(joining, options={**invitation(mesh), **options})

    def failure(self, expression: str, **arguments: Any) -> Any:
        return self.run(f"return failure(() => {expression})", **arguments)


class Page(Scripts):
    def __init__(self, tab: Tab, url: str) -> None:
        self.tab, self.url = tab, url
        tab.do("open", url=url)

    def beside(self) -> "Page":
        """Another tab of the same profile."""
        return Page(self.tab.beside(), self.url)

    def evaluate(self, script: str) -> Any:
        return self.tab.evaluate(script)

    def state(self, name: str) -> str:
        return name


class Node(Scripts):
    def __init__(self, process: Process, folder: Path) -> None:
        self.process, self.folder = process, folder

    def evaluate(self, script: str) -> Any:
        reply = self.process.ask("evaluate", script=script)
        assert reply["ok"], "\n".join(reply["errors"])
        return reply.get("result")

    def state(self, name: str) -> str:
        return str(self.folder / name)
