"""report.html, opened from a file in Chromium."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import satura
from satura._report.drawing import graph_data
from satura._report.page import report_html
from satura.ir import ops
from satura.lowering.regions import kernel_regions
from support.pages import MARKUP, cells, marked_up_model, open_graphs, open_tab
from support.results import model_of
from support.rewriting import graph_of, tensor

TABS = ("Overview", "Graphs", "Kernels", "Memory", "Rules", "Missed", "Downloads")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    satura.optimize(marked_up_model()).save(folder)
    return folder


def read(path):
    return json.loads(path.read_text())


def open_result(page, folder, model, **options):
    satura.optimize(model, **options).save(folder)
    page.goto((folder / "report.html").as_uri())


def test_it_needs_no_other_file_and_shows_names_as_text(page, saved, tmp_path):
    page.goto(shutil.copyfile(saved / "report.html", tmp_path / "alone.html").as_uri())
    overview = open_tab(page, "Overview")
    expect(page.locator(".figure").first).to_contain_text("Passed")
    expect(overview).to_contain_text("7 of 7 samples proved something")
    assert cells(overview, "Conv") == ["1", "1", ""]
    assert cells(overview, "Input") == [MARKUP + "x", "float", "[1, 3, 8, 6]"]

    before, after = open_graphs(page)
    before.locator(".box:has(text:text-is('Relu'))").click()
    inspector = page.get_by_label("Inspector")
    expect(inspector).to_contain_text(MARKUP + "Relu")
    expect(after.locator(".box.selected text.title").first).to_contain_text("Relu")

    open_tab(page, "Missed").get_by_role("button", name=MARKUP + "Transpose").first.click()
    expect(before.locator(".box.selected text.title")).to_have_text("Transpose")
    for name in TABS:
        open_tab(page, name)
    assert page.locator("img").count() == 0


def test_each_way_to_a_kernel_shows_its_loop_ir(page, saved):
    (program,) = read(saved / "details.json")["programs"]
    calls, loops = program["calls"], page.locator(".loops")
    texts = [program["kernels"][call["kernel"]] for call in calls]
    page.goto((saved / "report.html").as_uri())

    columns = open_tab(page, "Kernels").locator(".column")
    assert columns.count() == len(calls) > 1
    for column, text in zip(columns.all(), texts):
        column.click()
        assert loops.text_content() == text
    page.keyboard.press("Escape")
    expect(loops).to_be_hidden()

    blocks = open_tab(page, "Memory").locator(".block")
    assert blocks.count() == len(program["allocations"]) > 0
    blocks.first.click()
    assert loops.text_content() == texts[program["allocations"][0]["first"]]

    _, after = open_graphs(page)
    after.locator(".box", has=page.locator("text.title", has_text="Conv")).click()
    assert [loops.text_content()] == [x for x in texts if "conv" in x.partition("(")[0]]


def test_downloads_are_the_files_beside_it(page, saved):
    page.goto((saved / "report.html").as_uri())
    links = open_tab(page, "Downloads").get_by_role("link").evaluate_all("x => x.map(a => a.href)")
    assert sorted(links) == sorted(path.as_uri() for path in saved.iterdir())


def test_a_result_without_native_code_says_what_it_lacks(page, tmp_path):
    open_result(page, tmp_path, marked_up_model(), native=False, verify=False)
    expect(page.locator(".figure").first).to_contain_text("Not checked")
    for name in "Kernels", "Memory":
        expect(open_tab(page, name)).to_contain_text("Only the portable model was made")
    expect(open_tab(page, "Downloads")).to_contain_text("A library needs native code")
    _, after = open_graphs(page)
    expect(after.get_by_role("status")).to_have_text("6 nodes")


def test_segments_around_a_fallback_and_a_loop(page, tmp_path):
    model = model_of(
        """g (float[n, 4] x) => (float[n, 4] y) {
            sums, all = Scan <num_scan_inputs = 1, body = step (float[4] s, float[4] row)
                => (float[4] next, float[4] out) {
                    next = Add (s, row)
                    out = Tanh (next)
                }> (zero, x)
            q = com.microsoft.SampleOp (all)
            y = Exp (q)
        }""",
        '"": 18, "com.microsoft": 1',
        zero=np.zeros(4, np.float32),
    )
    open_result(page, tmp_path, model, shapes={"x": (64, 4)})
    programs = read(tmp_path / "details.json")["programs"]
    assert len(programs) == 2
    expect(open_tab(page, "Missed")).to_contain_text("SampleOp")
    columns = open_tab(page, "Kernels").locator(".column")
    assert columns.count() == sum(len(program["calls"]) for program in programs)
    open_tab(page, "Memory").get_by_label("Segment").select_option(index=1)
    before, after = open_graphs(page)
    before.locator(".box", has=page.locator("text.title", has_text="Exp")).click()
    expect(after.get_by_label("Form")).to_have_value("Native segment 2")
    after.get_by_label("Form").select_option(index=1)  # the body of the Scan
    after.locator(".box", has=page.locator("text.title", has_text="Tanh")).click()
    expect(page.locator(".loops")).to_contain_text("tanh")


def test_a_value_that_two_kernels_compute_is_drawn_in_both():
    x = tensor("x", 8)
    shared = ops.Unary(ops.UnaryFn.NEG)(ops.Load()(x))
    first = ops.Store()(ops.Unary(ops.UnaryFn.EXP)(shared))
    graph = graph_of(ops.Store()(ops.Binary(ops.BinaryFn.ADD)(shared, ops.Load()(first))))
    nodes = graph_data(graph, kernel_regions(graph))["nodes"]
    assert [(node["op"], node["kernel"], node["inputs"]) for node in nodes] == [
        ("Input", None, []),
        ("Neg", 0, [0]),
        ("Exp", 0, [1]),
        ("Neg", 1, [0]),
        ("Add", 1, [3, 2]),
    ]


def layered_graph(layers):
    """As `details.json` has it: residual layers of five nodes, which all read one mask."""
    nodes = []

    def add(op, *inputs, name=None):
        origins = [] if name else [f"layer{len(nodes) // 5}/{op}"]
        facts = {"type": "f32[8]", "constants": [], "kernel": None, "bodies": []}
        nodes.append(
            {
                "id": len(nodes),
                "op": op,
                "name": name,
                "inputs": inputs,
                "origins": origins,
                **facts,
            }
        )
        return len(nodes) - 1

    x, mask = add("Input", name="x"), add("Input", name="mask")
    for _ in range(layers):
        x = add("Add", x, add("Mul", add("Softmax", add("Sub", x, mask)), add("Tanh", x)))
    return {"nodes": nodes, "outputs": [{"name": "y", "node": x}]}


def test_a_thousand_nodes_can_be_searched_panned_and_zoomed(page, saved, tmp_path):
    details = read(saved / "details.json") | {"imported": layered_graph(200)}
    path = tmp_path / "large.html"
    path.write_text(report_html(read(saved / "report.json"), details, []), "utf-8")
    page.goto(path.as_uri())
    before, _ = open_graphs(page)
    status, selected = before.get_by_role("status"), before.locator(".box.selected")
    expect(status).to_have_text("1,003 nodes")

    corners = "x => x.map(r => r.getBoundingClientRect()).map(b => [b.x, b.y, b.right, b.bottom])"
    left, top, right, bottom = np.array(before.locator(".box rect").evaluate_all(corners)).T
    overlaps = (left[:, None] < right) & (top[:, None] < bottom)
    assert (overlaps & overlaps.T).sum() == len(left)

    page.get_by_role("searchbox").fill("SOFTMAX")
    page.keyboard.press("Shift+Enter")
    expect(status).to_have_text("match 200 of 200")
    expect(selected.locator("title")).to_have_text("layer199/Softmax")
    selected.click()
    assert selected.bounding_box()["y"] < page.get_by_label("Inspector").bounding_box()["y"] - 100

    start = selected.bounding_box()
    page.mouse.move(start["x"], start["y"])
    page.mouse.down()
    page.mouse.move(start["x"], start["y"] + 50, steps=2)
    page.mouse.up()
    assert selected.bounding_box()["y"] == pytest.approx(start["y"] + 50, abs=2)
    before.get_by_label("Zoom in").click()
    assert selected.bounding_box()["width"] > 1.3 * start["width"]

    before.locator(".stub tspan").last.click()
    expect(selected.locator("text.title")).to_have_text("mask")
    expect(selected).to_be_in_viewport()
