"""The artifacts that show what each stage made, for people and for the web page."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from satura import codegen
from satura._driver.job import Job
from satura._driver.native import NativeBuild
from satura._report.absent import absent_nodes
from satura._report.drawing import drawn_names, graph_data, graph_dot
from satura._report.page import REPORT_PAGE, report_html
from satura.ir.graph import Node
from satura.ir.loops.text import kernel_text, program_text
from satura.ir.queries import bodies, nested_nodes
from satura.ir.text import graph_text
from satura.lowering.regions import kernel_regions

#: Version 2 added `absent`, and how often each call runs.
DETAILS_VERSION = 2
STAGE_FILES = {
    "graph": "graph.txt",
    "portable": "portable.txt",
    "optimized": "optimized.txt",
    "loops": "loops.txt",
    "llvm": "model.ll",
    "asm": "model.s",
}


def readable_artifacts(job: Job, report: dict[str, Any], others: Sequence[str]) -> dict[str, str]:
    """By file name. `others` are the result's other files, which the page links to as well."""
    data = details(job)
    files = {"details.json": json.dumps(data, allow_nan=False)}
    files |= {f"{x}.dot": stage_dot(job, x) for x in ("graph", "portable", "optimized")}
    for stage, name in STAGE_FILES.items():
        if (text := stage_text(job, stage)) is not None:
            files[name] = text
    files[REPORT_PAGE] = report_html(report, data, [*others, *files, REPORT_PAGE])
    return files


def stage_text(job: Job, stage: str) -> str | None:
    """None for a native stage while nothing is compiled. "optimized" is native if it can be."""
    builds, target = job.native.builds if job.native else (), job.recipe.target
    if stage == "graph":
        return graph_text(job.graph)
    if stage == "portable" or (stage == "optimized" and not builds):
        return graph_text(job.portable.build.rewritten.graph)
    printers: dict[str, Callable[[NativeBuild], str]] = {
        "optimized": lambda build: graph_text(build.graph),
        "loops": lambda build: program_text(build.program),
        "llvm": lambda build: codegen.llvm_text(build.program, target),
        "asm": lambda build: codegen.assembly_text(build.program, target),
    }
    return "\n".join(map(printers[stage], builds)) if builds else None


def stage_dot(job: Job, stage: str) -> str:
    if stage == "optimized" and job.native and job.native.builds:
        graphs = [build.graph for build in job.native.builds]
        return "".join(graph_dot(graph_data(x, kernel_regions(x))) for x in graphs)
    return graph_dot(
        graph_data(job.graph if stage == "graph" else job.portable.build.rewritten.graph)
    )


def details(job: Job) -> dict[str, Any]:
    """What a page needs beside the report: graphs, and each program's kernels and memory plan."""
    builds: Sequence[NativeBuild] = job.native.builds if job.native else ()
    imported, portable = graph_data(job.graph), graph_data(job.portable.build.rewritten.graph)
    programs = list(map(_program_data, builds))
    everywhere = drawn_names(imported) & drawn_names(portable)
    if programs:
        everywhere &= set().union(*(drawn_names(x["graph"]) for x in programs))
    return {
        "version": DETAILS_VERSION,
        "imported": imported,
        "portable": portable,
        "programs": programs,
        "absent": absent_nodes(job.model, everywhere),
    }


def _program_data(build: NativeBuild) -> dict[str, Any]:
    graph, program = build.graph, build.program
    graphs = [graph, *(body for node in nested_nodes(graph) for body in bodies(node.op))]
    regions = {value: region for x in graphs for value, region in kernel_regions(x).items()}
    numbers: dict[Node | None, int] = {node: number for number, node in enumerate(regions)}
    return {
        "graph": graph_data(graph, regions),
        "calls": [
            {
                "kernel": x.kernel.name,
                "region": numbers.get(x.value),
                "origins": list(x.origins),
                "microseconds": x.work.microseconds,
                "flops": x.work.flops,
                "bytes": x.work.bytes,
                "runs": x.runs,
                "runs_vary": x.runs_vary,
            }
            for x in program.calls()
        ],
        "kernels": {kernel.name: kernel_text(kernel) for kernel in program.kernels()},
        "arena_bytes": program.typical_bytes,
        "allocations": [
            {"offset": x.typical[0], "bytes": x.typical[1], "first": x.first, "last": x.last}
            for x in program.allocations
        ],
    }
