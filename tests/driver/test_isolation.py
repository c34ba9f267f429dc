"""Child processes for extra rules."""

import os
import subprocess
import sys
import time

import onnx
import pytest

import satura
from satura._driver import search
from satura._driver.isolation import ChildDied, call_in_child
from satura.ir import ops
from satura.ir.graph import postorder
from support.expansions import normal
from support.results import TRUE_RULE, assert_runs_as, model_of
from support.rewriting import ADD, tensor

MODEL = model_of("g (float[n] x) => (float[n] y) { e = Exp(x)  y = Abs(e) }")


def test_a_deep_graph_comes_back_as_the_same_nodes():
    node = tensor("x", 3)
    for _ in range(2000):
        node = ADD(node, ops.constant(normal(3)))
    assert call_in_child(postorder, [node], seconds=60) == postorder([node])


def test_a_crash_or_a_hang_is_an_error():
    with pytest.raises(ChildDied, match="Abort"):
        call_in_child(os.abort, seconds=60)
    with pytest.raises(ChildDied, match="did not finish"):
        call_in_child(time.sleep, 60, seconds=0.01)
    with pytest.raises(ChildDied, match="did not finish"):
        call_in_child(sum, range(10**15), seconds=1)


def test_a_parent_needs_no_standard_streams():
    script = (
        "import os; from satura._driver.isolation import call_in_child\n"
        "os.closerange(0, 3); os._exit(call_in_child(abs, -7, seconds=60))"
    )
    assert subprocess.call([sys.executable, "-c", script]) == 7


def test_a_rule_that_kills_its_child_is_named_and_left_out(tmp_path, monkeypatch):
    """No rule is known to crash egglog, so the child is made to abort whenever it has this one."""

    def deadly(function, *arguments, seconds):
        if "deadly" in arguments[-1].extra_rules:
            return call_in_child(os.abort, seconds=seconds)
        return function(*arguments)

    monkeypatch.setattr(search, "call_in_child", deadly)
    (tmp_path / "a.egg").write_text(TRUE_RULE + TRUE_RULE.replace("my-abs", "deadly"))
    report = satura.optimize(MODEL, rules=tmp_path).report
    assert [entry["rule"] for entry in report["rejected_rules"]] == ["deadly"]
    assert "killed its process" in report["rejected_rules"][0]["reason"]
    assert report["verification"]["passed"] is True and "my-abs" in report["rules"]


def test_rules_work_from_an_unguarded_script_in_a_daemonic_process(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    (tmp_path / "rule.egg").write_text(TRUE_RULE)
    (tmp_path / "script.py").write_text(
        "import multiprocessing, satura\n"
        "print('started')\n"
        "multiprocessing.current_process().daemon = True\n"
        "result = satura.optimize('model.onnx', rules=['rule.egg'], native=False, verify=False)\n"
        "print([node.op_type for node in result.onnx.graph.node])\n"
    )
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert output == "started\n['Exp']\n"


def test_compiling_on_first_use_needs_no_rule_file(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "call_in_child", lambda call, *args, seconds: call(*args))
    (rule := tmp_path / "rule.egg").write_text(TRUE_RULE)
    unranked = model_of("g (float[] x) => (float[] y) { e = Exp(x)  y = Abs(e) }")
    result = satura.optimize(unranked, rules=[rule], verify=False)
    assert result.report["native"]["first_use"]
    rule.unlink()
    result.save(tmp_path / "saved")
    assert_runs_as(satura.load(tmp_path / "saved").session(), unranked, x=normal(2, 3, 4))
