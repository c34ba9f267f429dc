"""Finds the rule that makes a job fail, by bisection."""

from __future__ import annotations

from collections.abc import Callable, Sequence


def find_guilty(
    suspects: Sequence[str], fails_without: Callable[[Sequence[str]], bool]
) -> str | None:
    """The first suspect whose addition to those before it makes the job fail.

    The job is known to fail with all of them. None if it fails with none of them too.
    A sound rule can be needed to expose a false one, so put the most trusted first.
    """
    if not suspects or fails_without(suspects):
        return None
    passing, failing = 0, len(suspects)  # counts of suspects left enabled
    while failing - passing > 1:
        middle = (passing + failing) // 2
        if fails_without(suspects[middle:]):
            failing = middle
        else:
            passing = middle
    return suspects[passing]
