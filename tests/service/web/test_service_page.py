"""The pages at / and /docs, in Chromium against a real service."""

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from support.pages import MARKUP, cells, marked_up_model, open_graphs, open_tab
from support.quantizing import npz, perceptron, rows
from support.results import TRUE_RULE, model_of
from support.servers import Server, wait_until

DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
KEY = "a-key-for-tests"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """It has a key, so every request of the page's is shown to carry one."""
    with Server(tmp_path_factory.mktemp("service"), api_keys=KEY) as server:
        server.http.headers["X-API-Key"] = KEY
        yield server


@pytest.fixture
def credentials():
    return {"username": "anyone", "password": KEY}


@pytest.fixture
def home(page, service):
    page.goto(service.url)
    return page


def drop(page, name, content):
    content = content if isinstance(content, bytes) else content.SerializeToString()
    page.evaluate(DROP, [name, list(content)])


def optimize(page):
    page.get_by_role("button", name="Optimize").click()


def test_from_a_dropped_model_to_its_downloads(home, service):
    drop(home, "<b>model.onnx", marked_up_model("batch"))
    home.get_by_label("batch").fill("2")
    assert cells(home.locator("#inputs"), MARKUP + "x") == ["[batch, 3, 8, 6]"]
    home.get_by_label("Floating-point rules").select_option("strict")
    optimize(home)

    expect(home.get_by_role("heading", level=1)).to_have_text("<b>model.onnx")
    expect(home.locator(".figure").first).to_contain_text("Passed")
    job = service.job(home.url.partition("#job=")[2])
    assert job["report"]["options"]["shapes"] == {MARKUP + "x": [2, 3, 8, 6]}
    assert job["report"]["options"]["math"] == "strict"
    with home.expect_download() as download:
        open_tab(home, "Downloads").get_by_role("link", name="model.so").click()
    library = service.http.get(job["artifacts"]["model.so"]).content
    assert download.value.path().read_bytes() == library

    home.reload()
    assert cells(open_tab(home, "Overview"), "Input")[0] == MARKUP + "x"
    home.goto(job["artifacts"]["report.html"])  # which is served in a sandbox
    before, _ = open_graphs(home)
    expect(before.get_by_role("status")).to_have_text("6 nodes")


def test_own_rules_and_external_weights(home, tmp_path):
    model = model_of(
        "g (float[3] x) => (float[3] y) { s = Add (x, w) e = Exp (s) y = Abs (e) }",
        w=np.float32([1, 2, 3]),
    )
    external = {"save_as_external_data": True, "location": "w.data", "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", **external)
    idle = '(rewrite (Unary (Abs) (Unary (Cosh) x)) (Unary (Cosh) x) :name "idle")'
    (tmp_path / "more.egg").write_text(idle)
    home.locator("#files").set_input_files(sorted(tmp_path.iterdir()))
    home.get_by_label("Make native code").uncheck()

    home.get_by_label("Your rules").fill("\n(rewrite (Nothing x) x)")
    optimize(home)
    expect(home.get_by_role("alert")).to_contain_text("typed.egg:2")

    home.get_by_label("Your rules").fill(TRUE_RULE)
    optimize(home)
    rules = open_tab(home, "Rules")
    assert cells(rules, "my-abstyped.egg")[1] == "used"
    assert cells(rules, "idlemore.egg") == ["0", "no match"]

    home.go_back()
    expect(home.get_by_label("Your rules")).to_have_value(TRUE_RULE)


def test_errors_appear_in_place(home, service):
    alert = home.get_by_role("alert")
    optimize(home)
    expect(alert).to_contain_text("Choose an ONNX file first")

    drop(home, "notes.onnx", b"these are notes")
    expect(home.locator("#inputs")).to_contain_text("does not look like an ONNX model")
    optimize(home)
    expect(alert).to_contain_text("The model is not valid")

    custom = "g (float[n, m] x) => (float[n, m] y) { y = com.microsoft.SampleOp (x) }"
    drop(home, "custom.onnx", model_of(custom, '"": 18, "com.microsoft": 1'))
    for n, m, message in [("2", "", "Fill in m too"), ("2", "-3", "m must be a whole number")]:
        home.get_by_label("n", exact=True).fill(n)
        home.get_by_label("m", exact=True).fill(m)
        optimize(home)
        expect(alert).to_contain_text(message)

    home.get_by_label("m", exact=True).fill(" 3 ")
    home.get_by_label("Allow ONNX Runtime fallback").uncheck()
    optimize(home)
    expect(alert).to_contain_text("SampleOp")

    home.goto(f"{service.url}/#job=0123")
    expect(alert).to_contain_text("Not found")


def test_progress_and_cancelling(home, service):
    drop(home, "model.onnx", marked_up_model("7"))
    optimize(home)
    child = service.freeze_job()
    expect(home.locator("#progress li")).to_contain_text(["load", "rewrite", "verify"])
    job_id = home.url.partition("#job=")[2]
    assert service.job(job_id)["state"] == "running"

    home.get_by_role("button", name="Cancel").click()
    wait_until(lambda: not child.is_running(), "the job's process to end")
    assert service.http.get(f"/jobs/{job_id}").status_code == 404
    expect(home.get_by_role("button", name="Optimize")).to_be_enabled()
    expect(home.get_by_role("alert")).to_be_hidden()


def test_each_dynamic_dimension_gets_one_field(home):
    model = model_of(
        """g (float[n, ?, 0] a, int64[n, None] b, float[] c, float d, seq(float) e, float[k] w)
            => (float d) {}""",
        w=[1.0] * 20_000,
    )
    drop(home, "inputs", model)
    labels = ["n", "a, axis 1", "b, axis 1", "shape of c"]
    expect(home.locator("#inputs label")).to_have_text(labels)
    shapes = ["[n, ?, 0]", "[n, ?]", "any rank", "[]", "not a tensor"]
    expect(home.locator("#inputs td:last-child")).to_have_text(shapes)


def test_api_documentation(home, service):
    home.get_by_role("link", name="HTTP API").click()
    expect(home.get_by_text("Optimize a model")).to_be_visible()
    assert service.http.get("/docs/core.py").status_code == 404


def test_quantizing_with_dropped_samples(home, service):
    model = perceptron(11)
    model.graph.node[0].name = MARKUP
    for seed in range(2):
        drop(home, f"sample{seed}.npz", npz(**rows(20, seed)))
    drop(home, "model.onnx", model)
    expect(home.get_by_label("Largest loss")).to_be_hidden()
    home.get_by_label("Quantize").select_option("int8")
    expect(home.locator("#calibration")).to_have_text("Static int8, calibrated on 2 samples.")
    home.get_by_label("Largest loss").fill("0.014")
    optimize(home)

    expect(home.locator(".figure").nth(1)).to_contain_text("on 2 sample inputs")
    job = service.job(home.url.partition("#job=")[2])
    outcome = job["report"]["quantization"]
    assert [layer["node"] for layer in outcome["float_layers"]] == [MARKUP]
    home.goto(job["artifacts"]["report.html"])
    card = home.locator(".card", has=home.get_by_role("heading", name="Quantization"))
    expect(card).to_contain_text("1 of 2 layers in static int8, calibrated on 2 samples.")
    expect(card).to_contain_text("The opset is raised from 11 to 13.")
    assert cells(card, "y")[0] == f"{100 * outcome['loss']:.3g}%"
    assert cells(card, "The loss would be over the limit") == [MARKUP]
