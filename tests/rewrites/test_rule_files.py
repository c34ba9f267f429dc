"""Runs the `check` commands of each .egg test, against the rule file with the same path.

A file that has none is still read, so that a misspelt command cannot pass unnoticed.
"""

from pathlib import Path

import pytest

from satura.rewrites import load_rules
from satura.rewrites.checking.scripts import run_script

FOLDER = Path(__file__).parent / "rules"
TOPICS = sorted(p.relative_to(FOLDER).with_suffix("").as_posix() for p in FOLDER.glob("*/*.egg"))


@pytest.mark.parametrize("topic", TOPICS)
def test_every_command_is_known_and_every_check_holds(topic):
    book = load_rules(math="approximate")
    run_script(FOLDER / f"{topic}.egg", book, book.named(topic))
