"""The limits on a child process."""

import psutil
import pytest

from satura.ir.target.files import resolve_target, save_target
from satura.service.children.nursery import Nursery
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
def nursery():
    nursery = Nursery(Settings(job_memory="500MiB"))
    yield nursery
    nursery.close()


@pytest.fixture
def optimize(nursery, tmp_path):
    def call(model, seconds=120):
        (tmp_path / MODEL).parent.mkdir(exist_ok=True)
        (tmp_path / MODEL).write_bytes(model.SerializeToString())
        (tmp_path / OPTIONS).write_text('{"native": false}')
        save_target(resolve_target(), tmp_path / TARGET)
        stages = []
        with nursery.child("job", tmp_path) as child:
            child.call("optimize", {"output": "out", "limits": LIMITS}, seconds, stages.append)
        return stages

    return call


def zygote():
    (process,) = (p for p in psutil.Process().children() if "zygote" in " ".join(p.cmdline()))
    return process


@pytest.mark.parametrize(
    ("graph", "seconds", "cause"),
    [(ENDLESS, 1, "limit of 1 seconds"), (HUNGRY, 120, "limit of 500.0MiB")],
    ids=["time", "memory"],
)
def test_limits(optimize, graph, seconds, cause):
    with pytest.raises(ProblemError, match=cause) as raised:
        optimize(uploads.parse(graph), seconds)
    assert raised.value.problem.type == "urn:satura:limit"
    wait_until(lambda: not zygote().children(), "the child to end")


def test_children_can_be_had_after_the_zygote_dies(optimize):
    first = zygote()
    first.kill()
    wait_until(lambda: not is_running(first), "the zygote to die")
    assert optimize(uploads.dense(0))[0] == "load"
