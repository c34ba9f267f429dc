"""The C header of a standalone model."""

from __future__ import annotations

from importlib.resources import files
from string import Template

from satura.codegen.standalone.status import STATUSES
from satura.codegen.standalone.tables import DYNAMIC, TYPES, Tables, tables_source
from satura.ir.native import MAX_THREADS, NativeCode, weights_layout


def header_text(code: NativeCode, tables: Tables) -> str:
    return Template(files(__package__).joinpath("model.h.in").read_text()).substitute(
        triple=code.target.triple,
        features=" ".join(sorted(code.target.features)) or "none",
        statuses=",\n".join(f"  SATURA_{s.name} = {s.code} /* {s.message} */" for s in STATUSES),
        types=",\n".join(f"  SATURA_{name} = {number}" for name, number in TYPES.values()),
        input_count=len(code.inputs),
        output_count=len(code.outputs),
        weights_bytes=weights_layout(code.weights)[1],
        max_threads=MAX_THREADS,
        dynamic=DYNAMIC,
        tables=tables_source(tables),
    )
