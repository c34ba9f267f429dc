"""Makes a form again and again, each time without a rule that broke it, until it passes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from satura._driver.bisection import find_guilty
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten
from satura._verify.verdicts import Check, RejectedRule
from satura.ir.errors import UnsupportedError, VerificationError

_log = logging.getLogger("satura")

#: More false rules than this point to something other than the rules.
_MOST_REJECTED = 16

_FAULT = (
    "If the model is not meant for that sample, give your own sample inputs. Otherwise this is a "
    "fault in satura"
)
_ADVICE = {
    "rounding": "Rounding can make such a difference; give a larger tolerance",
    "values": _FAULT,
    "error": _FAULT,
}


class Candidate(Protocol):
    @property
    def check(self) -> Check: ...

    @property
    def searches(self) -> Sequence[Rewritten]: ...

    @property
    def crashed_rules(self) -> Sequence[RejectedRule]:
        """The rules that killed a child process while this was made, and were left out."""


C = TypeVar("C", bound=Candidate)


def without_false_rules(
    subject: str, make: Callable[[Recipe], C], recipe: Recipe, first: C | None = None
) -> tuple[C, Recipe, tuple[RejectedRule, ...]]:
    """A form that does not fail its check, the recipe that made it, and the rules left out.

    One that only loses accuracy, with no rule to blame, is returned with its failed check.
    `first` is what `make` gives for `recipe`, if that is at hand.
    """
    rejected: list[RejectedRule] = []

    def reject(entry: RejectedRule) -> Recipe:
        _log.warning("rule %s is left out: %s", entry.rule, entry.reason)
        rejected.append(entry)
        return recipe.without([entry.rule])

    while True:
        try:
            candidate, first = first or make(recipe), None
        except UnsupportedError as error:
            if not rejected:
                raise
            rule, reason = rejected[-1].rule, rejected[-1].reason
            raise VerificationError(
                f"rule {rule} is left out: {reason}. Without it, {error}"
            ) from None
        for entry in candidate.crashed_rules:
            recipe = reject(entry)
        if candidate.check.passed is not False:
            return candidate, recipe, tuple(rejected)
        failure = f"the {subject} differs from the original model: {candidate.check.reason}"
        guilty = _blame(candidate, make, recipe) if len(rejected) < _MOST_REJECTED else None
        if guilty is None and candidate.check.cause == "accuracy":
            _log.warning("not verified: %s", failure)
            return candidate, recipe, tuple(rejected)
        if guilty is None:
            advice = _ADVICE[candidate.check.cause or "values"]
            raise VerificationError(f"{failure}. Leaving out rules does not cure it. {advice}")
        recipe = reject(RejectedRule(rule=guilty, reason=f"with it, {failure}"))


def _blame(failed: C, make: Callable[[Recipe], C], recipe: Recipe) -> str | None:
    """Tries the likeliest circle of suspects first. Extra rules come last within each."""

    def fails_without(names: Sequence[str]) -> bool:
        try:
            check = make(recipe.without(names)).check
        except UnsupportedError:  # the profile needs one of them
            return False
        # A loss of accuracy that stays must not hide the cure for a wrong answer.
        is_milder = check.cause == "accuracy" and failed.check.cause != "accuracy"
        return check.passed is False and not is_milder

    enabled = [rule.name for rule in recipe.rulebook.rules]
    used = {name for search in failed.searches for name in search.extraction.rules_used}
    circles = (
        [name for name in recipe.extra_rules if name in used],
        [name for name in enabled if name in used],
        enabled,
    )
    return next(filter(None, (find_guilty(names, fails_without) for names in circles)), None)
