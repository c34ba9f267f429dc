"""Finding things in the view of a result, and models that are hard to show."""

import numpy as np

from support.results import model_of

MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'&amp;$body"


def marked_up_model(batch="1"):
    """Conv and Relu, then a Transpose that cannot be fused. Every name starts with MARKUP."""
    model = model_of(
        f"""g (float[{batch}, 3, 8, 6] x)
            => (float[{batch}, 4, 8, 6] y, float[6, 8, 4, {batch}] z) {{
            c = Conv <pads = [1, 1, 1, 1]> (x, w)
            y = Relu (c)
            z = Transpose (y)
        }}""",
        w=np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32),
    )
    graph = model.graph
    for value in *graph.input, *graph.output, *graph.initializer:
        value.name = MARKUP + value.name
    for node in graph.node:
        node.name = MARKUP + node.op_type
        node.input[:] = [MARKUP + name for name in node.input]
        node.output[:] = [MARKUP + name for name in node.output]
    return model


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / np.float32(4)


def attention_model():
    """Three projections of one input, which merge into one product, and then attention."""
    return model_of(
        """g (float[1, 64, 96] x) => (float[1, 4, 64, 24] context) {
            query = MatMul (x, wq)  q1 = Add (query, bq)  q2 = Reshape (q1, heads)
            key = MatMul (x, wk)    k1 = Add (key, bk)    k2 = Reshape (k1, heads)
            value = MatMul (x, wv)  v1 = Add (value, bv)  v2 = Reshape (v1, heads)
            q = Transpose <perm = [0, 2, 1, 3]> (q2)
            k = Transpose <perm = [0, 2, 3, 1]> (k2)
            v = Transpose <perm = [0, 2, 1, 3]> (v2)
            scores = MatMul (q, k)
            softmax = Softmax (scores)
            context = MatMul (softmax, v)
        }""",
        heads=np.int64([1, 64, 4, 24]),
        **{f"w{x}": weights(96, 96, seed=ord(x)) for x in "qkv"},
        **{f"b{x}": weights(96, seed=ord(x)) for x in "qkv"},
    )


def pooled_model():
    """The end of a MobileNet: two pointwise convolutions with their norms, and a mean."""
    norms = {
        f"{part}{n}": np.abs(weights(n, seed=seed)) + 1
        for n in (32, 256)
        for seed, part in enumerate("sbmv")
    }
    return model_of(
        """g (float[1, 256, 7, 7] x) => (float[1, 256, 1, 1] pool) {
            narrow = Conv (x, w32)
            first = BatchNormalization (narrow, s32, b32, m32, v32)
            wide = Conv (first, w256)
            second = BatchNormalization (wide, s256, b256, m256, v256)
            relu = Relu (second)
            pool = GlobalAveragePool (relu)
        }""",
        w32=weights(32, 256, 1, 1),
        w256=weights(256, 32, 1, 1),
        **norms,
    )


def looping_model(step="step"):
    """A small product 1,000 times, then a branch with a larger one in each arm."""
    return model_of(
        f"""g (float[8, 32] x, bool flag) => (float[8, 1] branch) {{
            loop = Loop (trips, yes, x) <body = b (int64 i, bool on, float[8, 32] s)
                => (bool more, float[8, 32] squashed) {{
                more = Identity (on)
                turned = Transpose (w)
                {step} = MatMul (s, turned)
                squashed = Tanh ({step})
            }}>
            branch = If (flag) <
                then_branch = t () => (float[8, 1] a) {{
                    cheap = MatMul (loop, w64)
                    a = ReduceMax (cheap, last)
                }},
                else_branch = e () => (float[8, 1] b) {{
                    dear = MatMul (loop, w512)
                    b = ReduceMax (dear, last)
                }}>
        }}""",
        trips=np.int64(1000),
        yes=np.True_,
        last=np.int64([1]),
        w=weights(32, 32),
        w64=weights(32, 64),
        w512=weights(32, 512),
    )


def open_tab(page, name):
    """The tab's panel."""
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


def open_graphs(page):
    """The panes before and after, once both are laid out."""
    open_tab(page, "Graphs")
    panes = [page.get_by_role("region", name=name, exact=True) for name in ("Before", "After")]
    for pane in panes:
        pane.locator(".viewport").wait_for()
    return panes


def cells(scope, first):
    """The texts of the table row whose first cell is `first`."""
    rows = scope.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    (row,) = [row for row in rows if row[0] == first]
    return row[1:]


def overflowing(page):
    """What has to be scrolled sideways to be read, apart from graphs and listings."""
    return page.evaluate("""() => [document.documentElement, ...document.querySelectorAll(
        ".table, .card, .tabs, .pane header, td, .inspector dl")]
        .filter(x => x.scrollWidth > x.clientWidth + 1).map(x => x.outerHTML.slice(0, 80))""")
