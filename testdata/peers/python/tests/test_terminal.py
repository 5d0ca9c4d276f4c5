"""The command on a terminal, which a pipe cannot stand in for."""

import os
import pty
import subprocess

from processes import meshling


def test_nothing_is_logged_just_because_stderr_is_a_terminal():
    screen, terminal = pty.openpty()
    command = meshling("completions", "bash")
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.write(terminal, b"the end")
    assert os.read(screen, 4096) == b"the end"
