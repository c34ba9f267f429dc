"""The calls of the C library that take shapes, on each architecture."""

import numpy as np
import pytest

import satura
from satura.runtime import load_native
from support.c_programs import Claim, CProgram, InferringProgram, Lent
from support.results import assert_same, model_of, reference

INVALID_ARGUMENT, OUT_OF_MEMORY, SHAPES_NEEDED, BUFFER_TOO_SMALL = 1, 5, 7, 8
INDEX_OUT_OF_RANGE, WRONG_SHAPE, TOO_LARGE = 16, 17, 18
AWKWARD_NAME = 'a"%n%s\\n */ ??/ $x é'

pytestmark = pytest.mark.parametrize("target", ["host", "aarch64-neon"], scope="module")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


#: `longer` is a cache, and data decides the shape of `found`.
GROWING = model_of(
    """g (float[p, 4] past, float[n, 4] x) => (float[?, 4] longer, int64[2, ?] found, float sum) {
        projected = MatMul(x, w)
        longer = Concat<axis = 0>(projected, past)
        positive = Relu(longer)
        found = NonZero(positive)
        sum = ReduceSum<keepdims = 0>(longer)
    }""",
    w=normal(4, 4),
)
#: It has many ways to fail.
FUSSY = model_of(
    """g (float[n, 1, h, w] image, int64[n] ids) => (float[n, 3] y, float[h, w] blank) {
        [slide] slid = Conv(image, filter)
        pooled = ReduceMax<keepdims = 0>(slid, axes)
        [look] picked = Gather(table, ids)
        [join] y = Concat<axis = 1>(pooled, picked)
        extents = Shape<start = 2>(image)
        blank = ConstantOfShape(extents)
    }""",
    filter=normal(2, 1, 3, 3),
    table=normal(5, 1),
    axes=np.int64([2, 3]),
)


class Library:
    def __init__(self, folder, model, target, **options):
        satura.optimize(model, target=target).save(folder)
        self.model, self.code = model, load_native(folder)[0]
        self.program = InferringProgram(folder, target, **options)

    def answers(self, *requests, call="infer"):
        return self.program.answers(requests, self.code, call)

    def expected(self, inputs):
        return reference(self.model, dict(zip((x.name for x in self.model.graph.input), inputs)))

    def assert_right(self, answer, inputs):
        assert (answer.status, answer.error) == (0, "")
        assert_same(answer.outputs, self.expected(inputs))


@pytest.fixture(scope="module")
def growing(tmp_path_factory, target):
    return Library(tmp_path_factory.mktemp("growing"), GROWING, target)


@pytest.fixture(scope="module")
def fussy(tmp_path_factory, target):
    return Library(tmp_path_factory.mktemp("fussy"), FUSSY, target, artifact="model.o")


both_calls = pytest.mark.parametrize("call", ["infer", "infer_into"])


@both_calls
def test_one_context_runs_every_shape(growing, call):
    sizes = [(3, 2), (0, 1), (1, 0), (0, 0), (70_000, 131), (5, 17)]
    requests = [[normal(p, 4), normal(n, 4)] for p, n in sizes]
    for answer, inputs in zip(growing.answers(*requests, call=call), requests):
        growing.assert_right(answer, inputs)


@both_calls
def test_outputs_are_the_next_inputs_even_after_a_failure(growing, call):
    """The cache shifts at each step, and outgrows the memory that holds it several times."""
    steps = [normal(n, 4) for n in (2, 1, 5_000, 1, 40_000, 3, 150_000, 1)]
    requests = [[normal(0, 4), steps[0]]]
    for x in steps[1:]:
        requests += [[Lent(0), normal(2, 5)], [Lent(0), x]]
    answers, past = growing.answers(*requests, call=call), normal(0, 4)
    assert {answer.status for answer in answers[1::2]} == {WRONG_SHAPE}
    for answer, x in zip(answers[::2], steps, strict=True):
        growing.assert_right(answer, [past, x])
        past = answer.outputs[0]


def test_shapes_are_known_without_data(growing):
    (answer,) = growing.answers([Claim((5, 4)), Claim((2, 4))], call="infer_shapes")
    assert answer.outputs == [((7, 4), 7 * 4 * 4), ((2, -1), 0), ((), 4)]


IDS, NO_IDS, IMAGE = np.int64([4, 0]), np.int64([]), normal(2, 1, 5, 4)
REFUSALS = {
    "rank": ([normal(2, 5, 4), IDS], WRONG_SHAPE, ["input 'image' must have rank 4, not 3"]),
    "fixed": (
        [normal(2, 3, 5, 4), IDS],
        WRONG_SHAPE,
        ["'image' must have 1 in dimension 1, not 3"],
    ),
    "negative": (
        [IMAGE, Claim((-2,))],
        WRONG_SHAPE,
        ["'ids' has a negative extent in dimension 0"],
    ),
    "disagreeing": (
        [IMAGE, IDS[:1]],
        WRONG_SHAPE,
        ["dimension 0 of input 'ids'", "'image' has shape [2, 1, 5, 4]", "'ids' has shape [1]"],
    ),
    "window": ([normal(2, 1, 5, 1), IDS], WRONG_SHAPE, ["'slide'", "dimension 3 of input 'image'"]),
    "overflow": ([Claim((2, 1, 2**32, 2**32)), IDS], TOO_LARGE, ["dimension 2 of input 'image'"]),
    "short": (
        [Claim((2, 1, 5, 5), IMAGE.tobytes()), IDS],
        BUFFER_TOO_SMALL,
        ["'image' has shape [2, 1, 5, 5], which takes 200 bytes, but its buffer has 160"],
    ),
    "null": ([IMAGE, Claim((2,))], INVALID_ARGUMENT, ["input 'ids' has data that is null"]),
    "memory": (
        [Claim((0, 1, 2**22, 2**22)), NO_IDS],
        OUT_OF_MEMORY,
        ["input 'image' has shape [0, 1, 4194304, 4194304]"],
    ),
    "index": ([IMAGE, np.int64([0, 5])], INDEX_OUT_OF_RANGE, ["out of range in", "'look'"]),
}


@pytest.mark.parametrize(("inputs", "status", "words"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_input_is_a_status_and_the_context_goes_on(fussy, inputs, status, words):
    refusal, answer = fussy.answers(inputs, [IMAGE, IDS])
    assert refusal.status == status
    assert all(x in refusal.error for x in words), refusal.error
    fussy.assert_right(answer, [IMAGE, IDS])


@pytest.mark.parametrize("file", ["memory.max", "memory/pod/memory.limit_in_bytes"])
def test_the_container_limits_the_arenas(tmp_path, target, file):
    """The linker gives the library an fopen that shows it a limit of 64 MB."""
    (tmp_path / "limit").write_text(f"{64 << 20}\n")
    (tmp_path / "groups").write_text("4:memory:/pod/app\n")
    (stand_in := tmp_path / "limit.c").write_text(
        f"""#include <stdio.h>
        #include <string.h>
        FILE *__real_fopen(const char *, const char *);
        FILE *__wrap_fopen(const char *path, const char *mode) {{
          if (!strcmp(path, "/sys/fs/cgroup/{file}")) return __real_fopen("{tmp_path}/limit", mode);
          if (!strcmp(path, "/proc/self/cgroup")) return __real_fopen("{tmp_path}/groups", mode);
          return strncmp(path, "/sys/", 5) ? __real_fopen(path, mode) : NULL;
        }}"""
    )
    model = model_of("g (int64[1] size) => (float[?] y) { y = ConstantOfShape(size) }")
    options = {"artifact": "model.o", "libraries": [stand_in, "-Wl,--wrap=fopen"]}
    library = Library(tmp_path / "out", model, target, **options)
    # The program's arenas can hold the first size, but leave no room to lend the output.
    barely, far, small = ([np.int64([millions << 20])] for millions in (13, 20, 1))
    answers = library.answers(barely, small, far, small, barely, small)
    assert [answer.status for answer in answers[::2]] == [OUT_OF_MEMORY] * 3
    for answer in answers[1::2]:
        library.assert_right(answer, small)


def test_names_stay_text_in_messages(tmp_path, target):
    model = model_of("g (float[n] a, float[n] b) => (float y) { y = MatMul(a, b) }")
    model.graph.input[1].name = model.graph.node[0].input[1] = AWKWARD_NAME
    model.graph.node[0].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "%n"
    first, second = Library(tmp_path, model, target).answers(
        [normal(2), normal(2, 2)], [normal(2), normal(3)]
    )
    assert first.error == f"input '{AWKWARD_NAME}' must have rank 1, not 2"
    assert f"input '{AWKWARD_NAME}' has shape [3]" in second.error and "%n" in second.error


@both_calls
def test_a_model_of_fixed_shapes_takes_the_same_calls(tmp_path, target, call):
    library = Library(
        tmp_path, model_of("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }"), target
    )
    x = normal(2, 3)
    first, refusal, second = library.answers([x], [normal(3, 2)], [Lent(0)], call=call)
    library.assert_right(first, [x])
    library.assert_right(second, [-x])
    assert refusal[:2] == (WRONG_SHAPE, "input 'x' must have 2 in dimension 0, not 3")


def test_satura_run_refuses_a_model_with_dynamic_extents(tmp_path, target):
    model = model_of("g (float[4] x) => (int64[1, ?] y) { y = NonZero(x) }")
    satura.optimize(model, target=target).save(tmp_path)
    done = CProgram(tmp_path, target).run([normal(4)])
    assert done.returncode == SHAPES_NEEDED and b"call satura_infer" in done.stderr


def test_satura_run_serves_a_model_that_is_dynamic_only_inside(tmp_path, target):
    model = model_of(
        "g (float[40] x) => (int64[1, 1] y) { p = Relu(x) at = NonZero(p) y = ReduceSum(at) }"
    )
    library = Library(tmp_path, model, target)
    assert library.code.is_dynamic
    types = [type for _, type in library.code.outputs]
    outputs = CProgram(tmp_path, target).outputs([normal(40)], types)
    assert_same(outputs, library.expected([normal(40)]))
