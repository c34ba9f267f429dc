"""main.c, a program that runs a standalone model and is a start for the user's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template

from satura.ir.estimates import NO_ESTIMATE
from satura.ir.native import NativeCode

#: The page's Downloads tab shows it too.
BUILD_COMMAND = "cc main.c -L. -l:model.so -Wl,-rpath,'$ORIGIN' -o main && ./main"


def example_text(code: NativeCode, typical: Mapping[str, Sequence[int]]) -> str:
    """`typical` has shapes for the dynamic inputs. The tables end with a spare row, as C has no
    empty arrays."""
    shapes = [typical.get(name, NO_ESTIMATE.type(type).extents) for name, type in code.inputs]
    rows = (f"  {{{', '.join(map(str, shape or [0]))}}}" for shape in (*shapes, ()))
    return Template(files(__package__).joinpath("main.c.in").read_text()).substitute(
        command=BUILD_COMMAND,
        rank=max([1, *map(len, shapes)]),
        shapes=",\n".join(rows),
        element_bytes="".join(f"{type.dtype.bytes}, " for _, type in code.inputs) + "0",
    )
