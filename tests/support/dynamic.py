"""Imports a model once with symbolic shapes, and compares it with ONNX Runtime at many sizes.

Set SATURA_TEST_NATIVE_ONE_IN to 1 to run every model as native code.
"""

import os
import zlib

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

import satura
from satura._api.result import contents_of
from satura.ir import ops
from satura.ir.errors import InputError
from satura.ir.interpreter import interpret
from satura.ir.verifier import verify
from satura.onnx_io import import_graph, load_model, source_of
from support.expansions import assert_outputs, one_node, runtime_session
from support.guards import guarded_run

_NATIVE_ONE_IN = int(os.environ.get("SATURA_TEST_NATIVE_ONE_IN", 24))
REFUSALS = (runtime_errors.Fail, runtime_errors.InvalidArgument, runtime_errors.RuntimeException)


def imported(model):
    """The graph of primitives, which must need no shape and no value."""
    graph = import_graph(load_model(model))
    verify(graph)
    assert not [source_of(x.op).reason for x in graph.nodes() if isinstance(x.op, ops.Onnx)]
    return graph


def compiled(model):
    """One function from feeds to outputs, for every size. It raises InputError for a wrong one.

    A sample of the models runs as native code, and the others in the interpreter.
    """
    graph = imported(model)
    if zlib.crc32(model.SerializeToString()) % _NATIVE_ONE_IN:
        return lambda feeds: interpret(graph, [feeds[x.op.label] for x in graph.inputs])
    # Verification is off, since it would leave a false rule out and so hide it.
    program = contents_of(satura.optimize(model, fallback=False, verify=False)).segments().whole
    executable = program.executable(threads=2)
    return lambda feeds: guarded_run(executable, [np.asarray(feeds[x]) for x in program.inputs])


def open_node(op_type, calls, **options):
    """A model of one node that takes each tuple of operands in `calls`, and the feeds of each.

    An axis whose extent differs between the calls is a symbol of its own.
    """
    models, feeds = zip(*(one_node(op_type, *operands, **options) for operands in calls))
    for info in models[0].graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if len({np.shape(feed[info.name])[axis] for feed in feeds}) > 1:
                dim.dim_param = f"{info.name}_{axis}"
    return models[0], feeds


def agree_at_all_sizes(model, feeds, tolerance=1e-5, refused=0):
    """ONNX Runtime refuses `refused` of the feeds (None for some), and so must the program."""
    run, session, refusals = compiled(model), runtime_session(model), 0
    for feed in feeds:
        try:
            expected = session.run(None, feed)
        except REFUSALS:
            refusals += 1
            with pytest.raises(InputError):
                run(feed)
        else:
            assert_outputs(run(feed), expected, tolerance)
    assert refusals < len(feeds) if refused is None else refusals == refused


def check_sizes(op_type, calls, tolerance=1e-5, refused=0, **options):
    """One node must give what ONNX Runtime gives for each tuple of operands in `calls`."""
    agree_at_all_sizes(*open_node(op_type, list(calls), **options), tolerance, refused)
