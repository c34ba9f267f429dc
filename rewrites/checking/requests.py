"""Proposes rows for the built-in relations that only ask for a form, and state no fact.

A rule must be true whatever is asked of it, so such a row need not come from another rule.
"""

from __future__ import annotations

from collections.abc import Callable

from satura.rewrites.checking.operands import Site, complete


def _wanted(site: Site) -> None:
    site.first(0)


def _fuses(site: Site) -> None:
    site.first(0)
    site.choose(1, (0, 0, 1))


def _permuted(site: Site) -> None:
    complete("Transpose", site)


def _has_columns(site: Site) -> None:
    site.choose(0, (2, 3, 4, 5))


#: By the name of the relation.
REQUESTS: dict[str, Callable[[Site], None]] = {
    "fuses": _fuses,
    "has-columns": _has_columns,
    "large-image": _wanted,
    "permuted": _permuted,
    "wanted": _wanted,
    "wanted-copied": _wanted,
    "wanted-strided": _wanted,
}
