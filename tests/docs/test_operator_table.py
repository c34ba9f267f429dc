"""The table of operators in the manual is the one that the code gives."""

import runpy
from pathlib import Path

import onnx
import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "operators.md").read_text(encoding="utf-8")
SCRIPT = runpy.run_path(DOCS / "scripts" / "operator_table.py")
MARKER, with_tables = SCRIPT["MARKER"], SCRIPT["with_tables"]


def test_the_page_is_current():
    if f"onnx {onnx.__version__}." not in PAGE:
        pytest.skip("the page is for the version of onnx in constraints.txt")
    assert with_tables(PAGE) == PAGE, "run python docs/scripts/operator_table.py docs/operators.md"


def test_each_kind_of_support_is_told_apart():
    lines = with_tables(f"Kept.\n{MARKER}\nStale.").splitlines()
    rows = {line.split(" | ")[0][2:]: line for line in reversed(lines)}
    assert lines[0] == "Kept." and "Stale." not in lines
    assert "| 7, 14, 22" in rows["LSTM"] and "| native |" in rows["LSTM"]
    assert "by its function" in rows["RotaryEmbedding"]
    assert "| com.microsoft |" in rows["SkipLayerNormalization"]
    assert "fallback" in rows["StringSplit"]
    assert "`seed` is ignored" in rows["RandomNormal"]
