"""Runs every .egg test under rules/, against the rule file with the same path."""

from pathlib import Path

import pytest

from satura.rewrites import load_rules
from satura.rewrites.checking.scripts import run_script

FOLDER = Path(__file__).parent / "rules"
TOPICS = sorted(p.relative_to(FOLDER).with_suffix("").as_posix() for p in FOLDER.glob("*/*.egg"))


@pytest.mark.parametrize("topic", TOPICS)
def test_rule_file(topic):
    book = load_rules(math="approximate")
    run_script(FOLDER / f"{topic}.egg", book, book.named(topic))
