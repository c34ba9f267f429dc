"""Searching a result, reading it on a narrow screen, and using it by keyboard."""

import json
import re

import pytest
from playwright.sync_api import expect

import satura
from satura._report.page import report_html
from satura.codegen.standalone.example import BUILD_COMMAND
from satura.ir import ops
from support.pages import (
    attention_model,
    looping_model,
    open_graphs,
    open_tab,
    overflowing,
    pooled_model,
    weights,
)
from support.results import model_of

#: Names that differ only in the middle, as exporters' do.
LONG = "/model/encoder/layer.{}/attention/self/a_rather_long_name_of_a_module/dense/MatMul"


def saved_page(folder, model):
    satura.optimize(model, target="x86-64-zen3", verify=False).save(folder)
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    model = attention_model()
    for node in model.graph.node:
        node.name = LONG.format(node.output[0])
    model.graph.node.add(op_type="Exp", input=["v"], output=["more"], name=LONG.format("more"))
    model.graph.output.add().CopyFrom(model.graph.output[0])
    model.graph.output[1].name = "more"
    return saved_page(tmp_path_factory.mktemp("attention"), model)


@pytest.fixture(scope="module")
def looping(tmp_path_factory):
    return saved_page(tmp_path_factory.mktemp("looping"), looping_model())


def search(page, text):
    page.get_by_role("searchbox").fill(text)


def selected(pane):
    return pane.locator(".box.selected text.title")


def test_a_search_opens_the_kernel_that_does_the_work(page, attention, tmp_path):
    page.goto(attention)
    _, after = open_graphs(page)
    search(page, LONG.format("query").removeprefix("/model/"))
    expect(selected(after)).to_contain_text("MatMul")
    after.locator(".box.selected").click()
    for layer in "query", "key", "value":
        expect(page.get_by_label("Inspector")).to_contain_text(LONG.format(layer))

    page.goto(saved_page(tmp_path, pooled_model()))
    _, after = open_graphs(page)
    search(page, "wide")
    expect(selected(after)).to_contain_text("Conv")


def test_a_loop_makes_its_kernel_the_costliest(page, looping):
    page.goto(looping)
    rows = open_tab(page, "Kernels").locator("tbody tr")
    expect(rows.first.locator("td")).to_contain_text(["MatMul", "f32[8,32]", "step", "1,000"])
    expect(rows.filter(has_text="dear").locator("td").nth(3)).to_have_text("~1")
    expect(rows.filter(has_text="cheap").locator("td").last).to_have_text("0.0%")
    rows.first.get_by_role("button").first.click()
    expect(page.get_by_label("Inspector")).to_contain_text("1,000 times")


def test_a_search_reaches_into_bodies(page, looping):
    page.goto(looping)
    panes = open_graphs(page)
    for name, form in ("step", "Body of loop"), ("cheap", "Then of branch"), ("dear", "Else of"):
        search(page, name)
        for pane in panes:
            expect(pane.get_by_label("Form")).to_have_value(re.compile(form))
            expect(selected(pane)).to_contain_text("MatMul")
    search(page, "turned")
    for pane in panes:
        expect(pane.locator(".remark")).to_contain_text("turned (Transpose) reads only constants")
        expect(selected(pane)).to_contain_text("MatMul")


def test_every_node_is_accounted_for(page, tmp_path):
    model = model_of(
        """g (float[2, 4] x) => (float[2, 4] last) {
            extents = Shape (x)
            spread = Expand (w, extents)
            first = Mul (x, spread)
            idle = Neg (x)
            foreign = com.microsoft.SampleOp (first)
            last = Exp (foreign)
        }""",
        '"": 18, "com.microsoft": 1',
        w=weights(4),
    )
    page.goto(saved_page(tmp_path, model))
    before, after = open_graphs(page)
    for name, title, remark in [
        ("last", "Exp", None),
        ("extents", "Mul", "depends only on shapes"),
        ("foreign", "Exp", "runs in ONNX Runtime"),
        ("idle", None, "no output depends on it"),
    ]:
        search(page, name)
        expect(selected(after)).to_have_text([title] if title else [])
        if remark:
            expect(after.locator(".remark")).to_contain_text(remark)
        else:
            expect(after.locator(".remark")).to_be_hidden()
        for pane in before, after:
            expect(pane.get_by_role("status")).to_contain_text("match 1 of")
    search(page, "nowhere")
    expect(after.get_by_role("status")).to_have_text("no match")
    expect(after.locator(".remark")).to_be_hidden()


def test_the_keyboard_opens_a_node_and_the_focus_follows(page, attention):
    page.goto(attention)
    before, _ = open_graphs(page)
    inspector, focused = page.get_by_label("Inspector"), page.locator(":focus")
    before.get_by_label("Fit the whole graph").focus()
    page.keyboard.press("Tab")
    expect(focused.locator("text.title")).to_have_text("x")
    for key in "ArrowDown", "ArrowDown", "ArrowUp", "Enter":
        page.keyboard.press(key)
    expect(inspector).to_be_focused()
    expect(inspector.get_by_role("heading")).to_have_text("MatMul")
    page.keyboard.press("Escape")
    expect(before.locator(".box.selected")).to_be_focused()

    for tab, part in ("Kernels", ".column"), ("Memory", ".block"):
        parts = open_tab(page, tab).locator(part)
        for key in "Tab", "End", " ":
            page.keyboard.press(key)
        expect(inspector).to_be_focused()
        page.keyboard.press("Escape")
        expect(parts.last).to_be_focused()

    page.keyboard.press("Enter")
    inspector.locator(".names button").first.press("Enter")
    expect(before.locator(".box.selected").first).to_be_focused()


@pytest.mark.parametrize("width", [390, 700, 800, 1400])
def test_every_tab_fits_the_screen(page, attention, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(attention)
    for name in "Overview", "Graphs", "Memory", "Rules", "Downloads", "Missed", "Kernels":
        panel = open_tab(page, name)
        assert not overflowing(page), name
        if name == "Missed":
            assert panel.locator("td").first.bounding_box()["width"] > min(width / 3, 300)
    time = panel.locator("tbody tr").first.locator("td").nth(5).bounding_box()
    assert time["x"] + time["width"] < width
    panel.locator("tbody button").first.click()
    assert not overflowing(page)

    _, after = open_graphs(page)
    after.locator(".box").nth(1).click()
    top = page.get_by_label("Inspector").bounding_box()["y"]
    assert 0 < after.locator(".box.selected").bounding_box()["y"] < top


def test_names_are_whole_and_the_rest_of_a_list_opens(page, attention):
    page.goto(attention)
    cell = open_tab(page, "Kernels").locator(".names", has_text=LONG.format("query"))
    cell.get_by_role("button", name=re.compile(r"and \d+ more")).click()
    expect(cell).to_contain_text(LONG.format("value"))
    page.keyboard.press("Enter")
    expect(cell.locator("code")).to_have_text([LONG.format("query")])


def test_a_long_list_of_shapes_opens(page, tmp_path):
    inputs = ", ".join(f"float[n] {name}" for name in "abcde")
    model = model_of(f"g ({inputs}) => (float[n] y) {{ y = Sum (a, b, c, d, e) }}")
    page.goto(saved_page(tmp_path, model))
    page.get_by_role("button", name="and 2 more").click()
    expect(page.locator(".notice")).to_contain_text(re.compile(r"c \[\d+\], d \[\d+\], e \["))


def test_a_long_kernel_keeps_its_last_operator(page, tmp_path):
    steps = ["Softplus", "Sigmoid", "Reciprocal", "Tanh", "Floor", "Erf", "Sqrt", "Ceil", "Cos"]
    nodes = " ".join(f"v{i + 1} = {op} (v{i})" for i, op in enumerate(steps))
    model = model_of(f"g (float[4096] v0) => (float[4096] v9) {{ {nodes} }}")
    page.goto(saved_page(tmp_path, model))
    _, after = open_graphs(page)
    search(page, "Cos")
    expect(selected(after)).to_have_text(re.compile(r"^[^…]{47,} \+ Cos$"))
    box = after.locator(".box.selected")
    assert box.bounding_box()["width"] < box.locator("rect").bounding_box()["width"] + 1


def test_downloads_say_how_to_build_and_what_the_cpu_needs(page, attention):
    page.goto(attention)
    panel = open_tab(page, "Downloads")
    expect(panel.locator(".command")).to_have_text(BUILD_COMMAND)
    needs = panel.locator(".card", has_text="What the native code needs")
    expect(needs).to_contain_text(re.compile("x86_64.*avx2.*fma"))
    expect(needs).not_to_contain_text("avx512")


def test_the_first_version_of_the_details_is_still_shown(page, tmp_path):
    saved_page(tmp_path, pooled_model())
    report, details = (
        json.loads((tmp_path / f"{x}.json").read_text()) for x in ("report", "details")
    )
    del details["absent"], report["native"]["features"], report["model_file"]
    for call in details["programs"][0]["calls"]:
        del call["runs"], call["runs_vary"]
    (tmp_path / "old.html").write_text(report_html(report, details, []), "utf-8")
    page.goto((tmp_path / "old.html").as_uri())
    open_graphs(page)
    for name in "Kernels", "Downloads":
        expect(open_tab(page, name)).not_to_contain_text(re.compile("NaN|undefined"))


def test_running_sums_and_suppression_are_not_shown_as_elementwise(page, looping):
    page.goto(looping)
    names = [op.__name__ for op in (ops.Cumulative, ops.Suppress, ops.ArgSort, ops.PoolRegions)]
    script = """async (names) => {
        const { familyOf } = await import("view/families.js");
        return names.map((name) => familyOf([name]));
    }"""
    assert set(page.evaluate(script, names)) == {"reduction"}
