"""The pages at / and /docs, in Chromium against a real service."""

import json
import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import satura
from satura.ir.target.files import resolve_target, target_to_json
from support.pages import MARKUP, cells, marked_up_model, open_graphs, open_tab, overflowing
from support.quantizing import npz, perceptron, rows
from support.results import TRUE_RULE, model_of, reference
from support.servers import KEY, is_running, wait_until

DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
SELECTED = """() => {
    const {value, selectionStart, selectionEnd} = document.activeElement;
    return value.slice(selectionStart, selectionEnd);
}"""
FAST_RULE = '(rewrite (Unary (Log) (Unary (Exp) x)) x :name "hasty" :math fast)'


@pytest.fixture
def credentials():
    return {"username": "anyone", "password": KEY}


@pytest.fixture
def home(page, service):
    page.goto(service.url)
    page.get_by_label("Measure the speed").uncheck()  # which would add seconds to each job
    return page


def drop(page, name, content):
    content = content if isinstance(content, bytes) else content.SerializeToString()
    page.evaluate(DROP, [name, list(content)])


def optimize(page):
    page.get_by_role("button", name="Optimize").click()


def job_id_of(page):
    page.wait_for_url("**/#job=*")
    return page.url.partition("#job=")[2]


def quickly(page):
    """Optimizes to the portable model alone, and gives the report."""
    page.get_by_label("Make native code").uncheck()
    optimize(page)
    expect(page.locator(".figure").first).to_contain_text("Passed")
    return page.request.get(page.url.replace("#job=", "jobs/")).json()["report"]


def chips(page):
    return page.locator(".chip")


def save_apart(folder, *locations):
    """A model with a file for each weight. The last of them is read inside an If."""
    model = model_of(
        """g (float[3] x, bool on) => (float[3] y) {
            s = Mul (x, w)
            y = If (on) <
                then_branch = t () => (float[3] a) <float[3] v = {0, 0, 0}> { a = Add (s, v) },
                else_branch = e () => (float[3] b) { b = Neg (s) }>
        }""",
        w=np.zeros(3, np.float32),
    )
    inner = model.graph.node[1].attribute[0].g.initializer[0]
    for number, (tensor, location) in enumerate(
        zip((model.graph.initializer[0], inner), locations)
    ):
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        np.float32([1, 2, 3 + number]).tofile(folder / location)
        tensor.ClearField("raw_data"), tensor.ClearField("float_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
    return model.SerializeToString()


def test_from_a_dropped_model_to_its_downloads(home, service):
    drop(home, "<b>model.onnx", marked_up_model("batch"))
    home.get_by_label("batch").fill("2")
    assert cells(home.locator("#inputs"), MARKUP + "x") == ["[batch, 3, 8, 6]"]
    home.get_by_label("Floating-point rules").select_option("strict")
    home.get_by_label("Measure the speed").check()
    optimize(home)

    expect(home.get_by_role("heading", level=1)).to_have_text("<b>model.onnx")
    expect(home.locator(".figure").first).to_contain_text("Passed")
    job = service.job(job_id_of(home))
    assert job["report"]["options"]["shapes"] == {MARKUP + "x": [2, 3, 8, 6]}
    assert job["report"]["options"]["math"] == "strict"
    with home.expect_download() as download:
        open_tab(home, "Downloads").get_by_role("link", name="model.so").click()
    library = service.http.get(job["artifacts"]["model.so"]).content
    assert download.value.path().read_bytes() == library

    with home.expect_download() as download:
        home.get_by_role("link", name="Download all").click()
    assert download.value.suggested_filename.endswith("model-satura.zip")
    assert satura.load(download.value.path()).report == job["report"]

    home.evaluate("sessionStorage.clear()")  # as for somebody who was sent the link
    home.reload()
    expect(home.get_by_role("heading", level=1)).to_have_text("<b>model.onnx")
    assert cells(open_tab(home, "Overview"), "Input")[0] == MARKUP + "x"
    home.goto(job["artifacts"]["report.html"])  # which is served in a sandbox
    expect(home).to_have_title("<b>model.onnx · satura")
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
    expect(home.get_by_role("alert")).to_contain_text("Your rules, line 2, column 10: Nothing")
    expect(home.locator("#line-numbers")).to_have_text("1\n2")
    assert home.evaluate(SELECTED) == "(rewrite (Nothing x) x)"

    home.get_by_label("Your rules").fill(TRUE_RULE + FAST_RULE)
    optimize(home)
    expect(home.locator("#result .notice").last).to_have_text(
        "Rule hasty was not tried: it needs fast math, and this job has relaxed."
    )
    rules = open_tab(home, "Rules")
    assert cells(rules, "hastytyped.egg") == ["0", "needs fast math"]
    assert cells(rules, "my-abstyped.egg")[1] == "used"
    assert cells(rules, "idlemore.egg") == ["0", "no match"]

    home.go_back()
    expect(home.get_by_label("Your rules")).to_have_value(TRUE_RULE + FAST_RULE)


def test_errors_appear_in_place(home, service):
    alert = home.get_by_role("alert")
    optimize(home)
    expect(alert).to_contain_text("Choose an ONNX file first")

    drop(home, "notes.onnx", b"these are notes")
    expect(home.locator("#inputs")).to_contain_text("does not look like an ONNX model")
    optimize(home)
    expect(alert).to_contain_text("'notes.onnx' is not an ONNX model")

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


def test_progress_and_cancelling_after_a_reload(home, service):
    home.set_viewport_size({"width": 390, "height": 800})
    drop(home, "slow.onnx", marked_up_model("7"))
    home.get_by_label("Floating-point rules").select_option("strict")
    optimize(home)
    child = service.freeze_job()
    steps = home.locator("#progress li")
    expect(steps).to_contain_text(["load", "rewrite", "verify"])
    assert steps.first.bounding_box()["y"] == steps.nth(1).bounding_box()["y"]
    assert home.locator("#progress ol").bounding_box()["width"] > 340
    assert not overflowing(home)
    job_id = job_id_of(home)
    assert service.job(job_id)["state"] == "running"

    home.reload()
    expect(home.get_by_role("heading", level=1)).to_have_text("Optimizing slow.onnx")
    expect(home.get_by_label("Floating-point rules")).to_be_hidden()
    home.get_by_role("button", name="Cancel").click()
    wait_until(lambda: not is_running(child), "the job's process to end")
    assert service.http.get(f"/jobs/{job_id}").status_code == 404
    expect(home.get_by_role("button", name="Optimize")).to_be_enabled()
    expect(home.get_by_role("alert")).to_be_hidden()


def test_cancelling_while_the_upload_is_checked(home, service):
    """The page is kept from seeing the answer until the job has started."""
    home.evaluate("""() => {
        const send = XMLHttpRequest.prototype.send;
        XMLHttpRequest.prototype.send = function (body) {
            const onload = this.onload;
            if (body) this.onload = () => (window.answer = onload);
            send.call(this, body);
        };
    }""")
    drop(home, "model.onnx", marked_up_model("9"))
    optimize(home)
    child = service.freeze_job()
    expect(home.locator("#progress")).to_contain_text("Checking the upload")
    home.get_by_role("button", name="Cancel").click()
    expect(home.get_by_role("button", name="Optimize")).to_be_enabled()
    wait_until(lambda: home.evaluate("Boolean(window.answer)"), "the answer")
    home.evaluate("window.answer()")
    wait_until(lambda: home.evaluate("1") and not is_running(child), "the job's process to end")
    assert "#job" not in home.url


def test_cancelling_leaves_what_others_want(home, service):
    model = marked_up_model("11")
    job_id = service.submit(model, {"measure": False})
    child = service.freeze_job()
    home.goto(f"{service.url}/#job={job_id}")
    expect(home.get_by_role("heading", level=1)).to_have_text("Optimizing upload.onnx")
    home.get_by_role("button", name="Close").click()

    drop(home, "mine.onnx", model)
    optimize(home)
    assert job_id_of(home) == job_id
    with home.expect_response("**/interests/*"):
        home.get_by_role("button", name="Cancel").click()
    child.resume()
    assert service.finished(job_id)["state"] == "succeeded"

    home.route("**/details.json", lambda route: None)  # so that the result is still loading
    optimize(home)
    job_id_of(home)
    with home.expect_request("**/details.json"):
        home.reload()
    with home.expect_response("**/interests/*"):
        home.get_by_role("button", name="Close").click()
    assert service.job(job_id)["state"] == "succeeded"


def test_weights_in_a_subfolder_chosen_before_a_model_of_any_name(home, tmp_path):
    model = save_apart(tmp_path, "weights/0.bin", "weights/1.bin")
    home.locator("#files").set_input_files(tmp_path / "weights/0.bin")
    drop(home, "net.pb", model)
    expect(chips(home)).to_contain_text(["net.pbmodel", "0.binweights"])
    expect(home.locator("#missing")).to_contain_text("weights/1.bin")
    optimize(home)
    expect(home.get_by_role("alert")).to_contain_text("Add weights/1.bin, or the folder")

    home.locator("#files").set_input_files(tmp_path / "weights/1.bin")
    drop(home, "notes.txt", b"notes")
    expect(chips(home).last).to_contain_text("not used by the model")
    assert quickly(home)["model_file"] == "net.pb"

    drop(home, "other.onnx", model)  # whose weights may be others of the same names
    expect(home.locator("#missing")).to_contain_text("weights/0.bin")


def test_a_folder_whose_files_share_their_names(home, tmp_path):
    (tmp_path / "m.onnx").write_bytes(save_apart(tmp_path, "a/w.bin", "./b/w.bin"))
    (tmp_path / "._m.onnx").write_bytes(b"left by macOS")
    for number in range(12):
        (tmp_path / f"{number}.txt").write_text("notes")
    with home.expect_file_chooser() as chooser:
        home.get_by_role("button", name="choose the model").click()
    chooser.value.set_files(tmp_path)
    home.get_by_role("button", name="and 3 more").click()
    expect(chips(home)).to_have_count(15)
    quickly(home)
    with home.expect_download() as download:
        open_tab(home, "Downloads").get_by_role("link", name="model.onnx").click()
    feeds = {"x": np.float32([1, 1, 1]), "on": np.array(True)}
    (y,) = reference(onnx.load(download.value.path(), "protobuf"), feeds)
    assert y.tolist() == [2, 4, 7]


def test_a_target_file_is_an_entry_of_the_list(home):
    def choose(name, text):
        file = {"name": name, "mimeType": "application/json", "buffer": text.encode()}
        home.locator("#target-file").set_input_files(file)

    def sent():
        with home.expect_response("**/optimize"):
            optimize(home)
        return json.loads(home.evaluate("window.options"))["target"]

    home.evaluate("""() => {
        const send = XMLHttpRequest.prototype.send;
        XMLHttpRequest.prototype.send = function (body) {
            window.options = body.get("options");
            send.call(this, body);
        };
    }""")
    targets = home.locator("[name=target]")
    content = target_to_json(resolve_target("x86-64-zen3"))
    drop(home, "notes.onnx", b"notes")
    choose("list.json", "[]")
    expect(home.get_by_role("alert")).to_contain_text("list.json is not a target file")
    choose("mine.json", json.dumps(content))
    expect(targets).to_have_value("File: mine.json")
    assert sent() == json.loads(json.dumps(content))
    targets.select_option("x86-64-avx2")
    assert sent() == "x86-64-avx2"
    targets.select_option("File: mine.json")
    home.get_by_role("button", name="Remove mine.json").click()
    expect(targets).not_to_contain_text("mine.json")
    assert sent() == "host"


def test_a_profile_file_and_approximate_math(home):
    def choose(**profile):
        text = json.dumps({"version": 1, **profile})
        file = {"name": "npu.json", "mimeType": "application/json", "buffer": text.encode()}
        home.locator("#profile-file").set_input_files(file)

    drop(home, "model.onnx", model_of("g (float[3] x) => (float[3] y) { y = Exp (x) }"))
    choose(max_rank=0)
    expect(home.get_by_label("Portable model for")).to_have_value("File: npu.json")
    optimize(home)
    expect(home.get_by_role("alert")).to_contain_text("“Portable model for”: 'max_rank' must be")

    choose(operators=["Exp"])
    expect(home.locator("[name=profile] option")).to_have_count(3)
    home.get_by_label("Floating-point rules").select_option("approximate")
    options = quickly(home)["options"]
    assert (options["profile"]["operators"], options["math"]) == (["Exp"], "approximate")


def test_errors_use_the_words_of_the_form(home):
    alert, terms = home.get_by_role("alert"), home.get_by_label("E-graph terms")
    drop(home, "model.onnx", model_of("g (float[n] x) => (float[n] y) { y = Exp (x) }"))
    home.get_by_text("More options").click()
    terms.fill("0")
    home.get_by_label("Tolerance").fill("-1")
    home.get_by_text("More options").click()
    optimize(home)
    expect(alert).to_contain_text(re.compile("“Tolerance”: Input .*; “E-graph terms”: Input "))
    expect(home.get_by_label("Tolerance")).to_be_focused()
    terms.fill("")
    home.get_by_label("Tolerance").fill("")

    drop(home, "good.npz", npz(x=np.float32([1, 2, 3, 4, 5])))
    for content, message in [
        (npz(max_seconds=np.float32([1])), re.compile("bad.npz: .*'max_seconds'")),
        (npz(x=np.float32([[1]])), re.compile("bad.npz: .*'x'")),
        (b"notes", "bad.npz is not a .npz file"),
    ]:
        drop(home, "bad.npz", content)
        optimize(home)
        expect(alert).to_contain_text(message)
    home.get_by_role("button", name="Remove bad.npz").click()

    drop(home, "mine.egg", b"\n\n(")
    optimize(home)
    expect(alert.locator("p")).to_have_text(re.compile("^mine.egg:3:1: "))
    home.get_by_role("button", name="Remove mine.egg").click()
    assert quickly(home)["verification"]["samples"] == 1


@pytest.mark.parametrize("credentials", [{"username": "anyone", "password": "wrong"}])
def test_a_wrong_key_is_explained(page, service):
    assert page.goto(service.url).status == 401
    expect(page.get_by_role("heading")).to_have_text("An API key is needed")
    expect(page.get_by_role("main")).to_contain_text("give a valid key as the password")
    refused = service.http.get("/", headers={"X-API-Key": "wrong", "Accept": "text/html"})
    assert refused.json()["type"] == "urn:satura:unauthorized"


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


def test_the_api_documentation_opens_and_serves_no_source_file(home, service):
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
    job = service.job(job_id_of(home))
    outcome = job["report"]["quantization"]
    assert [layer["node"] for layer in outcome["float_layers"]] == [MARKUP]
    home.goto(job["artifacts"]["report.html"])
    card = home.locator(".card", has=home.get_by_role("heading", name="Quantization"))
    expect(card).to_contain_text("1 of 2 layers in static int8, calibrated on 2 samples.")
    expect(card).to_contain_text("The opset is raised from 11 to 13.")
    assert cells(card, "y")[0] == f"{100 * outcome['loss']:.3g}%"
    assert cells(card, "The loss would be over the limit") == [MARKUP]
