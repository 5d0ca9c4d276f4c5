"""What a JavaScript member keeps: in IndexedDB, or on Node in a state directory."""

import base64
import stat

import pytest

from processes import runner
from shell import run
from web_app import invitation

pytest_plugins = ["page_fixtures", "web_fixtures"]

FILES = ["credential.json", "identity.key"]
# As the Agent Mesh's JavaScript SDK opens its database.
RECORDS = """
    const result = (asked) => new Promise((done) => (asked.onsuccess = () => done(asked.result)));
    const opening = indexedDB.open(`agentmesh:${name}`, 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("state");
    const records = (await result(opening)).transaction("state", "readwrite").objectStore("state");
"""


@pytest.fixture
def mesh(start_mesh):
    return start_mesh("--transport", "ws")


def write_records(page, name, files):
    encoded = {file: base64.b64encode(contents).decode() for file, contents in files.items()}
    writing = """
        for (const [file, text] of Object.entries(files)) {
            await result(records.put(Uint8Array.fromBase64(text), file));
        }
    """
    page.run(RECORDS + writing, name=name, files=encoded)


def read_records(page, name):
    reading = """
        const asked = [records.getAllKeys(), records.getAll()];
        const [files, all] = await Promise.all(asked.map(result));
        return files.map((file, index) => [file, all[index].toBase64()]);
    """
    return {file: base64.b64decode(text) for file, text in page.run(RECORDS + reading, name=name)}


def test_the_records_are_the_files_that_pythons_sdk_reads_and_writes(mesh, page, tmp_path):
    page.join(mesh, state="ours")
    page.run("await mesh.close()")
    records = read_records(page, "ours")
    assert list(records) == FILES
    (tmp_path / "ours").mkdir()
    for file, contents in records.items():
        (tmp_path / "ours" / file).write_bytes(contents)
    assert mesh.join("python", "ours", bootstrap_token_path="absent").peer_id == page.peer_id

    python = mesh.join("python", "theirs")
    python.quit()
    write_records(page, "a/b/", {file: (tmp_path / "theirs" / file).read_bytes() for file in FILES})
    page.join(mesh, state="a/b/", token=None)
    assert page.peer_id == python.peer_id


def test_a_damaged_record_is_named_and_left_as_it_was(mesh, page):
    write_records(page, "member", {"identity.key": b"nonsense"})
    error = page.failure("Mesh.join(options)", options={**invitation(mesh), "state": "member"})
    assert "member/identity.key is damaged" in error["message"]
    assert read_records(page, "member") == {"identity.key": b"nonsense"}


def test_members_that_only_call_share_a_state_and_spend_its_credential_once(mesh, start_js):
    members = [start_js() for _ in range(3)]
    options = {**invitation(mesh), "state": members[0].state("shared"), "callsOnly": True}
    for member in members:
        member.run("globalThis.joining = Mesh.join(options)", options=options)
    joined = "globalThis.mesh = await joining; return mesh.peerId"
    assert len({member.run(joined) for member in members}) == 1
    alone = {**options, "callsOnly": False}
    assert members[0].failure("Mesh.join(options)", options=alone)["code"] == "state_in_use"

    # With no token to enroll again with, a credential that is spent twice is an error.
    resuming = "await mesh.close(); globalThis.mesh = await Mesh.join(options); return mesh.token()"
    [before] = {member.run(resuming, options={**options, "token": None}) for member in members}
    mesh.operate("rotate")
    for member in members:
        member.run("globalThis.syncing = mesh.sync()")
    assert [member.run("return syncing")["errors"] for member in members] == [[]] * 3
    [after] = {member.run("await mesh.sync(); return mesh.token()") for member in members}
    assert after != before


def test_node_and_native_members_resume_and_lock_the_same_directory(mesh, start_node, tmp_path):
    node, folder = start_node(), tmp_path / "member"
    node.join(mesh, state=str(folder))
    modes = [stat.S_IMODE(path.stat().st_mode) for path in [folder, *map(folder.joinpath, FILES)]]
    assert modes == [0o700, 0o600, 0o600]
    assert "in use by another member" in run(mesh.environment("member"), "call", "calc/add").stderr

    node.process.kill()
    rust = mesh.start(runner("rust"), "member", bootstrap_token_path="absent")
    assert rust.peer_id == node.peer_id
    again = start_node()
    options = {"url": invitation(mesh)["url"], "state": str(folder)}
    assert again.failure("Mesh.join(options)", options=options)["code"] == "state_in_use"

    rust.quit()
    again.join(mesh, **options, token=None)
    assert again.peer_id == node.peer_id
