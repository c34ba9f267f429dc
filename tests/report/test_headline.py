"""The measured speed at the top of report.html."""

import re

import pytest
from playwright.sync_api import expect

import satura
from support.pages import MARKUP, marked_up_model


@pytest.fixture(scope="module")
def result():
    return satura.optimize(marked_up_model(), measure=True)


@pytest.mark.parametrize(
    ("verdict", "speedup", "expected"),
    [("faster", 2, r"2.00. faster"), ("slower", 0.8, r"1.25. slower"), ("same", 1, "No faster")],
)
def test_it_says_which_way_it_went(page, result, tmp_path, verdict, speedup, expected):
    result.report["measured"] |= {"verdict": verdict, "speedup": speedup}
    result.save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".speed .value")).to_have_text(re.compile(f"{expected} than ONNX Runtime"))
    expect(page.locator(".speed")).to_contain_text(f"generated inputs: {MARKUP}x [1, 3, 8, 6]")
    expect(page.locator(".figures")).not_to_contain_text("redicted")


def test_it_says_why_nothing_was_measured(page, tmp_path):
    satura.optimize(marked_up_model(), native=False).save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".speed")).to_contain_text("not measured: measuring is turned off")
