"""What a supervisor does for any child, whoever starts it."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from satura._driver.isolation import ChildDied, call_in_child
from satura._process.parent import Exit
from support.servers import is_running, wait_until

#: Starts a process that never ends, and writes its id and the temporary folder to `notes`.
LITTER = """
import os, pathlib, signal, subprocess, sys, tempfile
orphan = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
pathlib.Path("draft").write_text(f"{orphan.pid} {tempfile.mkdtemp()}")
os.rename("draft", "notes")
"""


def is_cleared(notes):
    pid, folder = notes.read_text().split(maxsplit=1)
    return not psutil.pid_exists(int(pid)) and not Path(folder).exists()


def test_a_child_that_crashes_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ChildDied, match="SIGABRT"):
        call_in_child(exec, LITTER + "os.abort()", {}, seconds=60)
    assert is_cleared(tmp_path / "notes")


def test_a_child_ends_with_its_parent(tmp_path):
    script = (
        "import sys; from satura._driver.isolation import call_in_child\n"
        "call_in_child(exec, sys.argv[1], {}, seconds=60)"
    )
    command = [sys.executable, "-c", script, LITTER + "signal.pause()"]
    with psutil.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL) as parent:
        try:
            wait_until((tmp_path / "notes").exists, "the child to start")
            descendants = parent.children(recursive=True)
        finally:
            parent.kill()
    wait_until(lambda: not any(map(is_running, descendants)), "the descendants to end")
    assert is_cleared(tmp_path / "notes")


def test_the_last_words_of_a_child_are_kept():
    with pytest.raises(ChildDied, match="exited with 1: ZeroDivisionError"):
        call_in_child(divmod, 1, 0, seconds=60)


def test_a_signal_with_no_name_is_given_by_number():
    number = signal.SIGRTMIN + 1
    assert f"signal {number}" in str(Exit(-number, out_of_memory=False, output=""))
