"""Makes the `OnnxCall` nodes by which rules speak of ONNX operators.

A known operator means what the importer's converter makes of it. So two nodes are taken to be the
same, whatever their opsets and however they give their attributes, if they expand alike.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnx import AttributeProto, ModelProto, defs, helper

from satura.ir import build, dims, folding, interpreter, ops
from satura.ir.copying import copies
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError, ModelError
from satura.ir.graph import Node, postorder
from satura.ir.ops.named import Definition, Header, NotDefined, qualified
from satura.ir.types import TensorType, TupleType, Type
from satura.onnx_io import headers, schemas
from satura.onnx_io.model import Model
from satura.onnx_io.registry import converters
from satura.onnx_io.scope import Scope, Spellings
from satura.onnx_io.signatures import KINDS
from satura.onnx_io.source import source_of
from satura.onnx_io.state import ImportState

#: What is raised for a node that is not valid, or that nothing can be said of.
UNCALLABLE = (NotDefined, InvalidIRError)

#: The sort, in the rule language, of each kind of attribute that rules can name.
_SORTS: Mapping[int, str] = {
    AttributeProto.INT: "i64",
    AttributeProto.FLOAT: "f64",
    AttributeProto.STRING: "String",
    AttributeProto.INTS: "Ints",
    AttributeProto.FLOATS: "Floats",
}
_IR_VERSION = 10


@dataclass(frozen=True)
class Known:
    """The `Definition` of the operators that the importer can expand, in one opset."""

    version: int

    is_opaque = False

    def defaults(self, header: Header) -> Mapping[str, Hashable]:
        return schemas.defaults(header.domain, header.op_type, self.version)

    def expand(self, header: Header, operands: Sequence[Node]) -> tuple[Node, ...]:
        # The importer looks through all that its operands are made of.
        given = [x if x.is_constant else _stand_in(at, x) for at, x in enumerate(operands)]
        if given and given[0].dtype.is_float:  # folded on the way, it would round otherwise
            given[0] = ops.Input("operand 0", given[0].type)()
        results = self._converted(header, given)
        done = copies(results, dict(zip(given, operands)))
        return tuple(done[x] for x in results)

    def _converted(self, header: Header, operands: Sequence[Node]) -> list[Node]:
        opsets = {"": defs.onnx_opset_version(), header.domain: self.version}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        model = Model(ModelProto(ir_version=_IR_VERSION, opset_import=imports), {})
        state = ImportState(model, {}, for_export=True, keeps=lambda name: False)
        scope = replace(Scope.main(state, Spellings()), spellings=None)
        names = [f"x{at}" for at in range(len(operands))]
        node = headers.node_of(header, names, [f"y{at}" for at in range(header.outputs)])
        scope.values.update(zip(names, operands))
        try:
            with state.active():
                scope.convert(node)
        except ModelError as error:
            raise InvalidIRError(f"{header.name}: {error.__cause__ or error}") from None
        if not all(name in scope.values for name in node.output):
            raise InvalidIRError(f"{header.name} does not have {header.outputs} outputs")
        results = [scope.values[name] for name in node.output]
        is_plain = not state.frame.sizes and all(isinstance(x.type, TensorType) for x in results)
        for x in postorder(results, lambda x: () if x in operands else x.inputs):
            is_plain &= not isinstance(x.op, ops.Onnx | ops.Random | ops.If | ops.Loop)
        if not is_plain:
            raise NotDefined(f"this {header.name} has no expansion that rules can use")
        return results


def known_names() -> set[str]:
    """The qualified names of the operators that need no definition."""
    return {qualified(*key) for key in (*converters(), *_schemas()) if is_known(*key)}


def is_known(domain: str, op_type: str) -> bool:
    versions = _schemas().get((domain, op_type), ())
    if converter := converters().get((domain, op_type)):
        return bool(versions or converter.signature)  # an older `onnx` may lack the operator
    return any(map(schemas.has_function, versions))


def is_standard(domain: str, op_type: str) -> bool:
    return (domain, op_type) in _schemas()


@functools.cache
def signatures(domain: str, op_type: str) -> list[tuple[Known, range, dict[str, str]]]:
    """A known operator's versions, newest first, with its counts of inputs and its attributes."""
    if versions := _schemas().get((domain, op_type)):
        return [
            (
                Known(x.since_version),
                range(x.min_input, x.max_input + 1),
                _with_sorts({name: y.type.value for name, y in x.attributes.items()}),  # type: ignore[attr-defined]
            )
            for x in versions
        ]
    signature = converters()[domain, op_type].signature
    assert signature is not None
    kinds = {name: KINDS[type] for name, type in signature.attributes.items()}
    return [(Known(1), signature.input_counts, _with_sorts(kinds))]


def call(header: Header, definition: Definition, operands: Sequence[Node]) -> Node:
    """Raises one of UNCALLABLE."""
    return _operator(header, definition, _stand_ins(operands))(*operands)


def as_call(node: Node, definitions: Mapping[str, Definition]) -> Node | None:
    """A node as it was written, or one of its results, if it has a definition."""
    if isinstance(node.op, ops.Result):
        whole = as_call(node.inputs[0], definitions)
        return whole and node.op(whole)
    if not isinstance(node.op, ops.Onnx) or (source := source_of(node.op)).is_weight:
        return None
    with suppress(*UNCALLABLE):
        header = headers.header_of(source.proto)
        definition = definitions.get(header.name) or Known(source.opset)
        if (made := call(header, definition, node.inputs)).type == node.type:
            return made
    return None


def written_name(node: Node) -> str | None:
    """The qualified name of the operator that a node applies, or takes a result of."""
    op = (node.inputs[0] if isinstance(node.op, ops.Result) else node).op
    if isinstance(op, ops.Onnx):
        return qualified(source_of(op).domain, op.op_type)
    return op.name if isinstance(op, ops.OnnxCall) else None


def are_alike(a: Node, b: Node) -> bool:
    """Whether two calls of one operator on the same operands compute the same."""
    first, second = a.op, b.op
    assert isinstance(first, ops.OnnxCall) and isinstance(second, ops.OnnxCall)
    if first.definition.is_opaque:
        return attributes_of(first) == attributes_of(second)
    operands = _stand_ins(a.inputs)
    one, other = (_expansion(x.header, x.definition, operands) for x in (first, second))
    return one == other


def attributes_of(op: ops.OnnxCall) -> dict[str, Hashable]:
    """With the defaults."""
    return {**op.definition.defaults(op.header), **dict(op.header.attributes)}


def version_in(header: Header, opset: int) -> int | None:
    """The version of a standard operator that a model of this opset has."""
    schema = schemas.find(header.domain, header.op_type, opset)
    return schema.since_version if schema and not schema.deprecated else None


def is_versioned(op: ops.OnnxCall) -> bool:
    return isinstance(op.definition, Known) and is_standard(op.header.domain, op.header.op_type)


def holds_in(op: ops.OnnxCall, version: int) -> bool:
    """Whether that version of its standard operator computes the same."""
    schema = defs.get_schema(op.header.op_type, version, op.header.domain)
    meant = _expansion(op.header, op.definition, op.stand_ins)
    return _expansion_in(schema, op.header, op.stand_ins) == meant


def respelled(header: Header, operands: Sequence[Node], version: int) -> tuple[Header, list[Node]]:
    """With inputs in place of those attributes that have become inputs by this version."""
    schema = defs.get_schema(header.op_type, version, header.domain)
    formals, attributes = [x.name for x in schema.inputs], dict(header.attributes)
    inputs = dict(enumerate(headers.with_gaps(header, operands, None)))
    for name in [x for x in attributes if x in formals and x not in schema.attributes]:
        value = attributes.pop(name)
        is_whole = all(isinstance(x, int) for x in (value if isinstance(value, tuple) else [value]))
        dtype = DType.I64 if is_whole else operands[0].dtype
        inputs[formals.index(name)] = build.constant(value, dtype)  # type: ignore[arg-type]
    listed = [inputs.get(at) for at in range(max(inputs, default=-1) + 1)]
    absent = tuple(at for at, x in enumerate(listed) if x is None)
    header = replace(header, attributes=tuple(attributes.items()), absent=absent)
    return header, [x for x in listed if x is not None]


@functools.lru_cache(maxsize=1024)
def _operator(header: Header, definition: Definition, operands: tuple[Node, ...]) -> ops.OnnxCall:
    results = _expansion(header, definition, operands)
    type: Type = TupleType(tuple(x.type for x in results)) if results[1:] else results[0].type
    work = sum(map(_multiplications, postorder(results)))
    return ops.OnnxCall(header, definition, type, operands, work)


@functools.lru_cache(maxsize=1024)
def _expansion(
    header: Header, definition: Definition, operands: tuple[Node, ...]
) -> tuple[Node, ...]:
    return definition.expand(header, operands)


def _expansion_in(
    schema: defs.OpSchema, header: Header, operands: tuple[Node, ...]
) -> tuple[Node, ...] | None:
    header, inputs = respelled(header, operands, schema.since_version)
    optional = defs.OpSchema.FormalParameterOption.Optional
    gaps = (x for at, x in enumerate(schema.inputs) if at in header.absent)
    has_all = all(name in schema.attributes for name, _ in header.attributes)
    if has_all and all(x.option == optional for x in gaps):
        with suppress(*UNCALLABLE):
            return _expansion(header, Known(schema.since_version), tuple(inputs))
    return None


def _stand_ins(operands: Sequence[Node]) -> tuple[Node, ...]:
    """These hold on to no weight, and are the same in each layer of a model."""
    return tuple(_stand_in(at, x) for at, x in enumerate(operands))


def _stand_in(position: int, x: Node) -> Node:
    """A small constant or a shape may be a setting, and so keeps its value."""
    if x.is_constant and x.tensor.size <= folding.SMALL_ELEMENTS:
        return ops.constant(interpreter.evaluate(x).copy())
    if folding.known_dims(x) is not None:
        return x
    return ops.Input(f"operand {position}", x.tensor)()


def _multiplications(node: Node) -> dims.Dim:
    match node.op, [x.shape for x in node.inputs]:
        case ops.MatMul() | ops.ByteMatMul() | ops.BlockMatMul(), [a, *_]:
            return dims.product(node.shape) * a[-1]
        case (ops.Conv(), [_, filters, _]) | (ops.ByteConv(), [_, _, filters, _]):
            return dims.product(node.shape + filters[1:])
        case ops.ConvTranspose(), [x, filters, *_]:
            return dims.product(x + filters[1:])
        case ops.Attention(), [q, keys, *_]:
            return dims.product(node.shape[:-1]) * keys[-1] * (q[-1] + node.shape[-1])
    return 0


def _with_sorts(kinds: Mapping[str, int]) -> dict[str, str]:
    return {name: _SORTS[kind] for name, kind in kinds.items() if kind in _SORTS}


@functools.cache
def _schemas() -> Mapping[tuple[str, str], Collection[defs.OpSchema]]:
    """The versions of each standard operator, newest first."""
    found = defaultdict(list)
    for x in sorted(defs.get_all_schemas_with_history(), key=lambda x: -x.since_version):
        if not x.deprecated:
            found[x.domain, x.name].append(x)
    return dict(found)
