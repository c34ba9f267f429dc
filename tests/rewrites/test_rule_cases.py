"""Runs the `case` commands of the .egg tests, and requires a near miss for every guard."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from satura.rewrites import load_rules
from satura.rewrites.checking.cases import read_cases
from satura.rewrites.language.declarations import public_language

FOLDER = Path(__file__).parent / "rules"
TOPICS = sorted({f"{rule.set}/{rule.topic}" for rule in load_rules(math="approximate").loaded})


def only_names_a_value(guard, rule):
    """Whether it is like `(= last (- (rank x) 1))`, or takes a window apart: neither can fail."""
    if guard.form.head != "=":
        return False
    left, right = guard.form.arguments
    slot, _ = rule.variables.get(str(left), (0, None))
    return slot >= len(rule.query.sorts) or str(right).startswith("(Window ")


@pytest.mark.parametrize("topic", TOPICS)
def test_every_rule_has_a_match_and_every_guard_a_near_miss(topic):
    book = load_rules(math="approximate")
    refusals = defaultdict(Counter)
    for case in read_cases(FOLDER / f"{topic}.egg", book):
        refusals[case.rule] += case.run()

    rules = book.named(topic)
    assert [rule.name for rule in rules if rule not in refusals] == []
    untested = [
        f"{rule.name}: {guard.text}"
        for rule in rules
        for guard in rule.guards
        if not refusals[rule][guard.text] and not only_names_a_value(guard, rule)
    ]
    assert untested == []


def test_the_reference_names_everything_in_the_language():
    page = (Path(__file__).parents[2] / "docs" / "rules.md").read_text()
    words = set(re.split(r"[\s`()]+", page))
    assert set(public_language().names) - words == set()
