"""The sizes at which a dynamic model is verified."""

import numpy as np
import pytest

import satura
from satura._verify.checker import Checker
from satura.runtime.executable import Executable
from support.expansions import normal
from support.results import model_of

DENSE = model_of(
    "g (float[batch, n, 24] x) => (float[batch, n, 40] y) { y = MatMul(x, w) }", w=normal(24, 40)
)


@pytest.fixture
def sizes(monkeypatch):
    """Gives the inputs' shapes in each sample that a model's portable form is checked on."""
    seen, check = [], Checker.check

    def noting(self, run, *rest):
        return check(self, lambda x: seen.append([v.shape for v in x.values()]) or run(x), *rest)

    def sizes(model, **options):
        report = satura.optimize(model, native=False, **options).report
        assert report["verification"]["passed"] and not report["rejected_rules"]
        assert report["verification"]["samples"] == len(seen)
        return seen

    monkeypatch.setattr(Checker, "check", noting)
    return sizes


def test_a_product_gets_few_rows_none_the_typical_count_and_more(sizes):
    shapes = {x[:2] for (x,) in sizes(DENSE)}
    assert shapes >= {*((1, n) for n in range(1, 9)), (0, 11), (3, 11), (1, 128), (1, 193)}


def test_sample_shapes_are_the_typical_size(sizes):
    shapes = {x[:2] for (x,) in sizes(DENSE, sample_shapes={"x": (4, 300, 24)})}
    assert {(4, 300), (1, 1)} < shapes and max(n for _, n in shapes) == 457


def test_fixed_shapes_get_no_further_sizes(sizes):
    assert {x for (x,) in sizes(DENSE, shapes={"x": (2, 5, 24)})} == {(2, 5, 24)}


def test_given_inputs_replace_all_others(sizes):
    assert sizes(DENSE, sample_inputs={"x": normal(2, 5, 24)}) == [[(2, 5, 24)]]


def test_the_deepest_layer_gets_few_rows(sizes):
    model = model_of(
        """g (float[1, 2, h, w] x) => (float[1, 2, a, b] y) {
            half = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, k)
            y = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (half, k)
        }""",
        k=normal(2, 2, 3, 3),
    )
    assert {-(-x[2] // 4) * -(-x[3] // 4) for (x,) in sizes(model)} >= {*range(1, 9), 56 * 56}


def test_sizes_are_moved_to_the_multiples_that_a_model_needs(sizes):
    model = model_of(
        """g (float[1, 1, n] x) => (float[1, 2, n] y) <float[3] scales = {1, 1, 8}> {
            small = MaxPool <kernel_shape = [8], strides = [8]> (x)
            large = Resize(small, , scales)
            y = Concat <axis = 1> (x, large)
        }"""
    )
    assert {x[2] for (x,) in sizes(model)} >= {8, 16, 128, 192}


@pytest.mark.parametrize(
    "use_of_mask",
    [
        "y = Mul(all, mask)",
        # Any mask that is long enough will do, and no condition on shapes says so.
        "n = Size(all)  at = Range(zero, n, one)  seen = Gather(mask, at)  y = Mul(all, seen)",
    ],
)
def test_a_mask_is_made_as_long_as_a_cache_and_its_extension(sizes, use_of_mask):
    model = model_of(
        f"""g (float[a] x, float[b] mask, float[c] past) => (float[d] y)
            <int64 zero = {{0}}, int64 one = {{1}}> {{
            all = Concat <axis = 0> (past, x)
            {use_of_mask}
        }}"""
    )
    found = {(x, past) for (x,), (mask,), (past,) in sizes(model) if mask == x + past}
    assert {(2, 2), (128, 128)} < found and any(past == 0 for _, past in found)


def test_axes_of_one_name_differ_where_the_model_allows(sizes):
    model = model_of(
        """g (float[n, m] a, float[n, m] b) => (float[k, m] y) { y = Concat <axis = 0> (a, b) }"""
    )
    shapes = sizes(model)
    assert any(a[0] == 1 < b[0] for a, b in shapes) and any(1 < a[0] < b[0] for a, b in shapes)
    assert all(a[1] == b[1] for a, b in shapes)


def test_sizes_that_would_take_long_are_left_out(sizes):
    model = model_of(
        """g (float[n] x) => (float y) <int64[1] rank = {4}> {
            n = Shape(x)
            shape = Expand(n, rank)
            huge = Expand(x, shape)
            y = ReduceMax <keepdims = 0> (huge)
        }"""
    )
    assert 8 <= max(n for ((n,),) in sizes(model)) < 128


def test_the_oracle_is_spared_an_empty_image(sizes):
    """It would crash."""
    model = model_of(
        "g (float[b, 2, n] x) => (float[b, 2, n] y) { y = InstanceNormalization(x, w, w) }",
        w=normal(2),
    )
    assert all(x[2] for (x,) in sizes(model))


@pytest.mark.parametrize("rows", [0, 1, 6, 193])
@pytest.mark.parametrize("fault", ["wrong", "refused"])
def test_native_code_that_fails_at_one_size_is_never_returned(monkeypatch, rows, fault):
    run = Executable.run

    def faulty(self, inputs):
        (y,) = run(self, inputs)
        if len(y) == rows and fault == "refused":
            raise satura.InputError("no such size")
        return [np.ones((rows or 1, 40), np.float32) if len(y) == rows else y]

    monkeypatch.setattr(Executable, "run", faulty)
    monkeypatch.setattr("satura._driver.rejection._blame", lambda *_: None)
    model = model_of(
        "g (float[n, 24] x) => (float[n, 40] y) { y = MatMul(x, w) }", w=normal(24, 40)
    )
    with pytest.raises(satura.VerificationError, match=rf"native code.*\[n={rows}\] sample"):
        satura.optimize(model)
