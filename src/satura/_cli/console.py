"""Terminal output. Names from models are users' text, so nothing is read as markup."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with the characters that would drive a terminal spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "", style: str | None = None) -> None:
    output.print(printable(text), style=style)


def show_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)
) -> None:
    """A Markdown table, ready to be pasted. Columns align right, except those in `left`."""
    cells = [[" ".join(printable(x).split()).replace("|", "\\|") for x in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headers, *cells)]

    def line(row: Iterable[str]) -> str:
        padded = []
        for position, (cell, width) in enumerate(zip(row, widths)):
            gap = " " * (width - cell_len(cell))
            padded.append(cell + gap if position in left else gap + cell)
        return f"| {' | '.join(padded)} |"

    say(line(headers), "bold")
    say("\n".join([line("-" * width for width in widths), *map(line, cells), ""]))


@contextmanager
def stage_progress(quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """Shows the running stage on standard error: a spinner on a terminal, else a line each.

    Only the spinner shows what follows the stage's name, as in "upload 40%".
    """
    if quiet:
        yield lambda stage: None
    elif errors.is_terminal:
        with errors.status("starting") as status:
            yield lambda stage: status.update(Text(printable(f"{stage}...")))
    else:
        seen: set[str] = set()

        def announce(text: str) -> None:
            stage = text.partition(" ")[0]
            if stage not in seen:
                seen.add(stage)
                errors.print(printable(f"{stage}..."))

        yield announce


def size(count: int) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    return f"{microseconds / 1e3:.2f} ms" if microseconds >= 1e3 else f"{microseconds:.1f} us"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def abridged(names: Sequence[str], most: int = 3) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")
