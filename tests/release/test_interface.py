"""All that the release made public is still there. More may be added."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import satura
from release import surface
from satura.rewrites import load_rules
from satura.rewrites.language.declarations import public_language
from support.programs import require
from support.results import assert_same, model_of, reference
from support.servers import Server

FIXTURES = Path(__file__).with_name("fixtures")
RELEASED = json.loads((FIXTURES / "interface.json").read_text())
MODEL = model_of("g (float[4] x) => (float[4] y) { e = Exp(x)  y = Abs(e) }")

#: The commands, options and special forms. language.egg has the operators and the helpers.
SYNTAX = """
(let $axes (vec-of 0))
(relation small (i64))
(small 1)
(rewrite (Unary (Abs) (Unary (Exp) x)) (Unary (Exp) x)
         :when ((small n) (= (rank x) n) (!= $axes (vec-empty))
                (or (is-integer (dtype x)) (and (is-float (dtype x)) (= n 1))))
         :name "one-way" :math strict :ruleset algebra :also (layout kernels fusion))
(birewrite (Unary (Neg) (Unary (Sin) x)) (Unary (Sin) (Unary (Neg) x))
           :name "both-ways" :math relaxed :ruleset recognition)
(rule ((= y (Unary (Abs) (Unary (Abs) x))) (= (shape x) (vec-of _)))
      ((let z (Unary (Abs) x)) (union y z))
      :name "actions" :math fast)
""" + "".join(
    f'(rule ((= y (Fused x {kind}))) ((union y y)) :name "fused-{kind}" :ruleset fusion)'
    for kind in range(6)
)


def lost(part, facts):
    return sorted(set(RELEASED[part]).difference(facts))


@pytest.fixture
def saved(released):
    """The static model, as this version saves it."""
    satura.optimize(released / "models/static.onnx", target="x86-64-avx2").save(released / "new")
    return released / "new"


def test_python_names_and_signatures():
    assert not lost("python", surface.python_names())


def test_commands_and_flags():
    assert not lost("flags", surface.flags())


def test_settings_and_their_defaults():
    assert not lost("settings", surface.settings())


def test_routes_and_their_fields(tmp_path):
    with Server(tmp_path) as server:
        assert not lost("routes", surface.routes(server.http))


def test_artifacts_and_report_fields(saved, avx2):
    assert not lost("folder", surface.saved_folder(saved))


def test_c_declarations(saved):
    assert not lost("c", surface.c_declarations((saved / "model.h").read_text()))


@pytest.mark.parametrize("headers", ["results/static", "new"])
def test_a_c_program_runs_a_new_library_with_either_header(released, saved, avx2, headers):
    source, program = Path(__file__).parents[1] / "support/run_model.c", released / "program"
    build = [require("gcc"), source, f"-I{released / headers}", saved / "model.so", "-o", program]
    subprocess.run(build, check=True)
    x = np.random.default_rng(0).standard_normal((1, 8, 64, 64), np.float32)
    output = subprocess.check_output([program, saved / "weights.bin", "2"], input=x.tobytes())
    expected = reference(onnx.load(released / "models/static.onnx"), {"x": x})
    assert_same([np.frombuffer(output, np.float32)], [np.concatenate(expected, axis=None)])


def test_every_rule_topic_and_set_can_be_disabled():
    report = satura.optimize(MODEL, disable=RELEASED["rules"], native=False).report
    assert set(report["options"]["disable"]) == set(RELEASED["rules"])
    assert not report["rules"].keys() & RELEASED["rules"]


def test_the_names_of_the_rule_language():
    file = FIXTURES / "language.egg"
    report = satura.optimize(MODEL, rules=file, native=False).report
    loaded = [rule for rule in report["rules"].values() if rule["file"]]
    assert len(loaded) == file.read_text().count("(rule ") and not report["rejected_rules"]


def test_a_rule_file_may_declare_any_name_that_was_free(tmp_path):
    taken = re.findall(r"\(([^\s()]+)", (FIXTURES / "language.egg").read_text())
    later = public_language().names.keys() - set(taken)
    file = tmp_path / "mine.egg"
    file.write_text("".join(f"(relation {name} (i64)) ({name} 1)" for name in later))
    assert later and later <= {row.relation.name for row in load_rules([file]).rows}


def test_the_syntax_of_the_rule_language(tmp_path):
    (file := tmp_path / "syntax.egg").write_text(SYNTAX)
    report = satura.optimize(MODEL, rules=file, math="fast", native=False).report
    assert report["rules"]["one-way"]["used"] and not report["rejected_rules"]
    assert {"both-ways", "actions", "fused-5"} <= report["rules"].keys()
