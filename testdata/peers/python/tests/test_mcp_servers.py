"""Servers on published SDKs, and published servers, unpatched and with their default settings."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gateway import PlainClient, free_port, gateway, is_listening
from processes import HERE, meshling, wait_until

JS = HERE.parent / "js"
PEERS = Path(os.environ["GO_PEER"]).parent


def python(requirements):
    return str(PEERS / f"requirements-mcp-{requirements}/bin/python")


def on_python(interpreter, sdk="mcp"):
    return [interpreter, str(HERE / "sdk_server.py"), sdk]


def on_node(version):
    return ["node", str(JS / "sdk-server.js"), version]


SDKS = {
    "python-1.6": (on_python(python("1.6")), "stdio sse"),
    "python-1.9.1": (on_python(python("1.9")), "stdio streamable-http stateless"),
    "python-1.20": (on_python(python("1.20")), "stdio streamable-http"),
    "python-2": (on_python(sys.executable), "stdio streamable-http sse"),
    "fastmcp": (on_python(python("servers"), "fastmcp"), "stdio streamable-http"),
    "typescript-1.0": (on_node("1.0"), "stdio sse"),
    "typescript-1": (on_node("1"), "stdio streamable-http"),
    "typescript-2": (on_node("2"), "stdio streamable-http modern-stdio modern-http"),
    "go-1.2": ([str(PEERS / "go-mcp-1.2")], "stdio streamable-http"),
    "go-1.8": ([str(PEERS / "go-mcp-1.8")], "streamable-http"),
    "go-1.9": ([str(PEERS / "go-mcp-1.9")], "stdio streamable-http"),
}
MATRIX = [(sdk, transport) for sdk, (_, all) in SDKS.items() for transport in all.split()]
# These answer the other spelling with a redirect.
PATHS = {"python-1.20": "/mcp/", "fastmcp": "/mcp/"}
SILENT = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}


class Server:
    """A command for a client to start, or a URL at which this keeps a server."""

    def __init__(self, sdk, transport, start):
        self.start = start
        self.port = None if transport.endswith("stdio") else free_port()
        settings = [f"{name}={value}" for name, value in SILENT.items()]
        self.command = self.place = ["env", *settings, *SDKS[sdk][0], transport]
        if self.port:
            path = "/sse" if transport == "sse" else PATHS.get(sdk, "/mcp")
            self.place = f"http://127.0.0.1:{self.port}{path}"
            self.listen()

    def listen(self):
        self.process = self.start([*self.command, str(self.port)])
        wait_until(lambda: is_listening(self.port))

    def restart(self, pid):
        if self.port:
            self.process.kill()
            self.listen()
        else:
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not Path(f"/proc/{pid}").exists())


def works_across_a_restart(client, server, prefix):
    assert client.text(f"{prefix}__add", a=1 / 11, b=0) == repr(1 / 11)
    assert len(client.request("tools/list")["tools"]) == 2
    pid = client.text(f"{prefix}__pid")
    server.restart(int(pid))
    assert client.text(f"{prefix}__pid") != pid


@pytest.mark.parametrize(("sdk", "transport"), MATRIX)
def test_the_first_call_works_and_so_does_the_first_after_a_restart(
    sdk, transport, start, tmp_path
):
    server = Server(sdk, transport, start)
    works_across_a_restart(PlainClient(start(gateway(tmp_path, s=server.place))), server, "s")


@pytest.mark.parametrize(
    ("sdk", "transport"),
    [
        ("python-1.6", "stdio"),
        ("python-1.6", "sse"),
        ("python-1.20", "streamable-http"),
        ("go-1.9", "streamable-http"),
        ("typescript-2", "modern-stdio"),
        ("typescript-2", "modern-http"),
    ],
)
def test_the_same_through_expose(sdk, transport, start, start_mesh):
    server, mesh = Server(sdk, transport, start), start_mesh()
    where = ["--forward", server.place] if server.port else ["--", *server.place]
    assert mesh.start(meshling("expose", "mcp://s", "--announce", "--json", *where)).ready
    client = PlainClient(mesh.start(meshling("mcp", "--deadline", "50s", "--allow", "mesh_s__*")))
    works_across_a_restart(client, server, "mesh_s")


def published(name, folder):
    """A server's command, and calls whose results do not depend on the time or on chance."""
    if name == "git":
        git = ["git", "-C", folder, "-c", "user.name=T", "-c", "user.email=t@example.test"]
        for step in ["init -q", "add .", "commit -qm first"]:
            subprocess.run([*git, *step.split()], check=True)
    node = ["node", str(JS / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")]
    entity = {"name": "é", "entityType": "letter", "observations": ["has an accent"]}
    return {
        "filesystem": (
            [*node, folder],
            ("read_text_file", {"path": f"{folder}/a.txt"}),
            ("read_media_file", {"path": f"{folder}/b.png"}),
            ("directory_tree", {"path": folder}),
            ("read_text_file", {"path": f"{folder}/absent"}),
        ),
        "memory": (
            ["env", f"MEMORY_FILE_PATH={folder}/memory", *node],
            ("create_entities", {"entities": [entity]}),
            ("read_graph", {}),
            ("delete_entities", {"entityNames": ["é"]}),
        ),
        "everything": (
            node,
            ("get-sum", {"a": 1 / 11, "b": 0}),
            ("get-tiny-image", {}),
            ("get-annotated-message", {"messageType": "error", "includeImage": True}),
            ("get-resource-links", {"count": 2}),
            ("get-structured-content", {"location": "Chicago"}),
            ("echo", {}),
        ),
        "git": (
            [python("servers"), "-m", "mcp_server_git"],
            ("git_log", {"repo_path": folder}),
            ("git_status", {"repo_path": folder}),
        ),
        "time": (
            [python("servers"), "-m", "mcp_server_time", "--local-timezone", "UTC"],
            ("convert_time", {"source_timezone": "UTC", "time": "01:00", "target_timezone": "UTC"}),
            ("get_current_time", {"timezone": "Nowhere"}),
        ),
    }[name]


@pytest.mark.parametrize("name", ["filesystem", "memory", "git", "time", "everything"])
def test_a_published_server_gives_the_official_client_the_same_through_us(name, start, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "a.txt").write_text("é\r\n\u2028😀")
    (folder / "b.png").write_bytes(bytes(range(256)) * 1000)
    command, *calls = published(name, str(folder))

    def seen(command, prefix):
        harness = start(["node", str(JS / "harness.js"), "--", *command])
        tools = {
            tool.pop("name").removeprefix(prefix): tool for tool in harness.ok("list")["result"]
        }
        return tools, [harness.ok("call", name=prefix + tool, args=args) for tool, args in calls]

    direct = seen(command, "")
    assert seen(gateway(tmp_path, s=command), "s__") == direct
    assert not direct[1][0]["result"].get("isError")


def test_an_image_past_the_message_limit_names_it_and_passes_once_it_is_raised(tmp_path):
    (tmp_path / "big.png").write_bytes(bytes(3_300_000))
    workspace = gateway(tmp_path, s=published("filesystem", str(tmp_path))[0])[-1]
    arguments = json.dumps({"path": str(tmp_path / "big.png")})
    call = meshling("call", "--json", "--workspace", workspace, "s__read_media_file", arguments)
    assert b"limit of 8388608" in subprocess.run(call, capture_output=True).stderr
    raised = {**os.environ, "MESHLING_MESSAGE_LIMIT": "10000000"}
    assert (
        len(json.loads(subprocess.check_output(call, env=raised))["content"][0]["data"])
        == 4_400_000
    )
