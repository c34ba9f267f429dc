"""The limits on a child process."""

import tempfile
from contextlib import closing

import psutil
import pytest

from satura.ir.target.files import resolve_target, save_target
from satura.service.children.spawner import Spawner
from satura.service.jobs.inputs import MODEL, OPTIONS, TARGET
from satura.service.problems import ProblemError
from satura.service.settings import Settings
from support import uploads
from support.servers import is_running, wait_until

LIMITS = Settings().model_limits

ENDLESS = """
    endless (float[1] x) => (float[1] y) <bool always = {1}> {
        y = Loop("", always, x) <body = step (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity(c)
            w = Sin(v)
        }>
    }"""

#: Each buffer fits under the hard limit on allocation, so it is the watch on memory that must act.
HUNGRY = """
    hungry (float[150000000] x) => (float[150000000] y) { y = Sin(x) }"""


@pytest.fixture(scope="module")
def spawner():
    spawner = Spawner(Settings(job_memory="500MiB"))
    yield spawner
    spawner.close()


@pytest.fixture
def optimize(spawner, tmp_path):
    def call(model, seconds=120, spawner=spawner):
        (tmp_path / MODEL).parent.mkdir(exist_ok=True)
        (tmp_path / MODEL).write_bytes(model.SerializeToString())
        (tmp_path / OPTIONS).write_text('{"native": false}')
        save_target(resolve_target(), tmp_path / TARGET)
        stages = []
        with spawner.child("job", tmp_path) as child:
            child.call("optimize", {"output": "out", "limits": LIMITS}, seconds, stages.append)
        return stages

    return call


def zygote():
    """The one that was started last."""
    found = [p for p in psutil.Process().children() if "zygote" in " ".join(p.cmdline())]
    return max(found, key=psutil.Process.create_time)


@pytest.mark.parametrize(
    ("graph", "seconds", "cause"),
    [(ENDLESS, 1, "limit of 1 seconds"), (HUNGRY, 120, "limit of 500.0MiB")],
    ids=["time", "memory"],
)
def test_a_child_over_its_limit_is_ended(optimize, graph, seconds, cause):
    with pytest.raises(ProblemError, match=cause) as raised:
        optimize(uploads.parse(graph), seconds)
    assert raised.value.problem.type == "urn:satura:limit"
    wait_until(lambda: not zygote().children(), "the child to end")


def test_children_can_be_had_after_the_zygote_dies(optimize):
    first = zygote()
    first.kill()
    wait_until(lambda: not is_running(first), "the zygote to die")
    assert optimize(uploads.dense(0))[0] == "load"


def test_children_stay_within_what_the_container_has_left(optimize):
    with closing(Spawner(Settings(), shared_bytes=500 * 2**20)) as spawner:
        with spawner.child("bystander", "/") as bystander:
            with pytest.raises(ProblemError, match="than the container has left"):
                optimize(uploads.parse(HUNGRY), spawner=spawner)
            assert bystander.is_alive()


def test_a_killed_supervisor_leaves_no_child_and_no_folder(spawner, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with spawner.child("job", tmp_path):
        (supervisor,) = wait_until(zygote().children, "the supervisor")
        (child,) = wait_until(supervisor.children, "the child")
        (folder,) = tmp_path.iterdir()
        (folder / "half-written").touch()
        wait_until(lambda: child.cwd() == str(tmp_path), "the child to start")
        child.suspend()  # as if in native code, it does not see its channel close
        supervisor.kill()
        wait_until(lambda: not is_running(child), "the child to end")
    assert not folder.exists()


def test_the_folder_of_a_family_that_was_all_killed_is_removed_later(
    spawner, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with spawner.child("alive", tmp_path):
        (in_use,) = wait_until(lambda: list(tmp_path.iterdir()), "a folder")
        wait_until(lambda: len(zygote().children(recursive=True)) == 2, "its child")
        (in_use / "needed").touch()
        (abandoned := in_use.with_name(in_use.name + "0")).mkdir()
        with spawner.child("next", tmp_path):
            wait_until(lambda: not abandoned.exists(), "the folder to go")
        assert (in_use / "needed").exists()
