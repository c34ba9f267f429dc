"""Finding things in the view of a result, and a model whose names are markup."""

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
