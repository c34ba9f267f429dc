"""Converts the nodes of one ONNX graph or function body, given the names that they can see."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from onnx import FunctionProto, GraphProto, NodeProto, TypeProto, defs

from satura.ir import ops
from satura.ir.errors import InputError, InvalidIRError, ModelError
from satura.ir.folding import SMALL_ELEMENTS
from satura.ir.graph import Node, postorder
from satura.ir.ops.named import Definition, NotDefined
from satura.ir.sizes import conditions_of
from satura.ir.types import TensorType, TupleType, Type, require, symbols_of
from satura.onnx_io import functions, headers, inference, literals, schemas, tensors
from satura.onnx_io.context import Context, Declined, ValueNeeded
from satura.onnx_io.registry import converters
from satura.onnx_io.source import TOO_MUCH_WORK, Source, expanded_nodes, source_of
from satura.onnx_io.state import ImportState
from satura.onnx_io.structure import InlinedSizes
from satura.onnx_io.subgraphs import captured_names, graphs_of, label

# Runtimes find their integer kernels by these nodes, and folding them would undo the quantization.
# An optional is the same as its element only to a graph that is never written out again.
_KEPT_FOR_EXPORT = (
    "ConvInteger",
    "Dequantize",
    "DynamicQuantize",
    "MatMulInteger",
    "Optional",
    "QLinear",
    "Quantize",
)

_KEPT = "it is kept as it was written"

# What a converter meets when a node's attributes or constant inputs make no sense.
_MALFORMED = (InvalidIRError, InputError, ArithmeticError, LookupError, TypeError, ValueError)

#: The work allowed for a node of the main graph: enough to write out a few long loops, and to
#: convert each node in it this many times.
_SPARE_CONVERSIONS = 16384
_CONVERSIONS_PER_NODE = 32


class Spellings(dict[Node, tuple[Node, ...]]):
    def add(self, value: Node, spelling: Node) -> None:
        self[value] = (*self.get(value, ()), spelling)


@dataclass(frozen=True)
class Scope:
    state: ImportState
    values: ChainMap[str, Node]
    opsets: Mapping[str, int]
    local_functions: Mapping[functions.FunctionKey, FunctionProto]
    sizes: InlinedSizes
    #: The types that the graph claims for its values.
    declared: Mapping[str, TypeProto]
    #: None where nodes could not be written out as they are: in closed bodies, and in ONNX's own
    #: function bodies, which may be of another opset.
    spellings: Spellings | None
    #: The name to report in place of each node's own.
    origin: str | None = None
    depth: int = 0

    @staticmethod
    def main(state: ImportState, spellings: Spellings) -> Scope:
        model = state.model
        weights = {name: literals.weight(name, array) for name, array in model.weights.items()}
        local = functions.local_functions(model.proto)
        declared = inference.declared_types(model.proto.graph, weights)
        sizes = InlinedSizes(local, model.limits)
        return Scope(state, ChainMap(weights), model.opsets, local, sizes, declared, spellings)

    def opset(self, domain: str) -> int:
        return self.opsets.get(schemas.domain_of(domain), 1)

    def spell(self, value: Node, alternative: Node) -> None:
        if self.spellings is not None:
            self.spellings.add(value, alternative)

    def convert(self, proto: NodeProto) -> None:
        """Gives a value to each output of `proto`."""
        self.state.count_node(self.depth)
        operands = [self.values[name] if name else None for name in proto.input]
        key = self._folding_key(proto, operands)
        if (results := self.state.folded.get(key)) is None:
            results = self._results(proto, operands)
            if key and all(x and _is_small_literal(x) for x in results):
                self.state.folded[key] = results
        self.values.update((name, x) for name, x in zip(proto.output, results) if name and x)

    def _folding_key(self, proto: NodeProto, operands: Sequence[Node | None]) -> Hashable:
        """All that decides a node of small constants. Exporters repeat those in every layer."""
        if not all(x is None or _is_small_literal(x) for x in operands):
            return None
        if any(graphs_of(proto)) or functions.callee(proto) in self.local_functions:
            return None
        attributes = tuple(x.SerializeToString() for x in proto.attribute)
        version = schemas.name_of(proto), self.opset(proto.domain), self.state.for_export
        return version, attributes, tuple(operands), tuple(map(bool, proto.output))

    def _results(self, proto: NodeProto, operands: Sequence[Node | None]) -> list[Node | None]:
        """A value for each output that has a name."""
        outer = {name: self.values[name] for name in captured_names(proto)}
        inputs = tuple(None if x in self.state.empty else x for x in operands)
        context = Context(self, proto, inputs, outer)
        state, origin = self.state, self.origin or label(proto)
        place, defined = state.place, len(state.frame.sizes)
        # A slash would make one label look like the stem of another.
        state.place = f":{label(proto).replace('/', '_')}" if self.depth else ""
        results: Sequence[Node | None]
        try:
            with state.attempt(origin), self._bounded(proto):
                if function := self.local_functions.get(functions.callee(proto)):
                    results = self._call(function, context)
                elif definition := state.model.definitions.get(schemas.name_of(proto)):
                    results = self._defined(definition, context)
                elif self._keeps(context, _is_outside_standard):
                    results = self._kept(context)
                else:
                    results = self._spelled(context, self._expand(context))
        except Declined as declined:
            results = self._opaque(context, declined)
        except _MALFORMED as error:
            types = ", ".join(str(x.type) for x in context.operands) or "no inputs"
            raise ModelError(
                f"node {label(proto)!r} ({proto.op_type} of {types}) is not valid: {error}"
            ) from error
        finally:
            state.place = place
        named = [
            state.specialised(x) if name and x else None for name, x in zip(proto.output, results)
        ]
        state.admit([*filter(None, named), *state.frame.sizes[defined:]], origin)
        return named

    def _bounded(self, proto: NodeProto) -> AbstractContextManager[None]:
        """A body may be converted several times, and nesting multiplies that."""
        if self.depth:
            return nullcontext()
        nodes = _SPARE_CONVERSIONS + _CONVERSIONS_PER_NODE * self.sizes.of([proto])
        return self.state.at_most(nodes, Declined(TOO_MUCH_WORK))

    def inline(self, graph: GraphProto, arguments: Sequence[Node], spelled: bool) -> list[Node]:
        """The outputs of a subgraph that sees this scope."""
        given = {x.name: literals.tensor(x, self.state) for x in graph.initializer}
        for sparse in graph.sparse_initializer:
            dense = tensors.densified(sparse, self.state.model.limits.folded_bytes)
            given[sparse.values.name] = ops.constant(dense)
        given.update(zip((x.name for x in graph.input), arguments))
        fits = len(arguments) <= len(graph.input) and all(x.name in given for x in graph.input)
        require(fits, f"its subgraph takes {len(graph.input)} inputs, not {len(arguments)}")
        inner = replace(
            self,
            values=self.values.new_child(given),
            declared=inference.declared_types(graph, given),
            spellings=self.spellings if spelled else None,
            depth=self.depth + 1,
        )
        try:
            for node in graph.node:
                inner.convert(node)
        except ModelError as error:
            # A branch that does not fit these shapes is no fault unless it is taken.
            raise Declined(f"in its subgraph, {error}") from error
        return [inner.values[output.name] for output in graph.output]

    def _expand(self, context: Context) -> Sequence[Node | None]:
        proto, domain = context.proto, schemas.domain_of(context.proto.domain)
        schema = schemas.find(domain, proto.op_type, context.opset)
        converter = converters().get((domain, proto.op_type))
        if schema is None and not _is_outside_standard(context):
            where = f"domain {domain!r}" if domain else f"opset {context.opset}"
            raise Declined(f"{proto.op_type} is not a known operator of {where}")
        if schema is not None:
            schemas.check(schema, proto)
        elif converter and converter.signature:
            converter.signature.check(context)
        if self._keeps(context, _is_kept_for_export):
            raise Declined(_KEPT)
        if converter is None or not converter.takes_any_type:
            _require_tensors(context)
        if converter is None:
            assert schema is not None
            return self._standard_body(schema, context)
        converted = converter.convert(context)
        results = [converted] if isinstance(converted, Node) else converted
        is_cast = proto.op_type in ("Cast", "CastLike")
        self.state.note_casts(filter(None, results), context.operands, implied=not is_cast)
        return results

    def _defined(self, definition: Definition, context: Context) -> Sequence[Node | None]:
        """A custom operator, by what a rule file says of it."""
        _require_tensors(context)
        try:
            results = definition.expand(headers.header_of(context.proto), context.operands)
        except NotDefined as error:
            raise Declined(str(error)) from None
        if definition.is_opaque:
            return self._as_written(context, _types(results), "its rule file gives only its type")
        return self._spelled(context, results)

    def _keeps(self, context: Context, is_worth_keeping: Callable[[Context], bool]) -> bool:
        state = self.state
        may_keep = state.for_export and state.keeps(schemas.name_of(context.proto))
        return may_keep and is_worth_keeping(context) and state.departs()

    def _kept(self, context: Context) -> list[Node]:
        """The node as written, with the types of its expansion and what that needs of sizes."""
        with self.state.aside():
            unspelled = replace(context, scope=replace(self, spellings=None))
            results = _by_output(context, self._expand(unspelled))
            named = tuple(x for x, name in zip(results, context.proto.output) if x and name)
            written = self._as_written(context, _types(results), _KEPT, expansion=named)
            for node in expanded_nodes(written[0] if len(written) == 1 else written[0].inputs[0]):
                self.state.frame.require(conditions_of(node))
        return written

    def _standard_body(self, schema: defs.OpSchema, context: Context) -> Sequence[Node | None]:
        types = [tensors.type_to_proto(x.type, str) if x else TypeProto() for x in context.inputs]
        function = functions.standard_body(schema, context.opset, context.proto, types)
        if function is None:
            raise Declined(f"{context.op_type} is not supported")
        origin = self.origin or label(context.proto)
        defined = len(self.state.frame.sizes)
        results = replace(self, spellings=None, origin=origin)._call(function, context)
        roots = [*self.state.frame.sizes[defined:], *filter(None, results)]
        given = {*context.operands, *context.outer.values()}
        for node in postorder(roots, lambda x: () if x in given else x.inputs):
            if isinstance(node.op, ops.Onnx) and node not in given:
                source = source_of(node.op)
                if source.needs:
                    raise ValueNeeded(*source.needs)
                raise Declined(f"its definition uses {node.op.op_type}: {source.reason}")
        return results

    def _call(self, function: FunctionProto, context: Context) -> list[Node | None]:
        proto = context.proto
        require(len(proto.input) <= len(function.input), "it has more inputs than its function")
        require(len(proto.output) <= len(function.output), "it has more outputs than its function")
        arguments = {
            formal: self.values[name] for formal, name in zip(function.input, proto.input) if name
        }
        inner = replace(
            self,
            values=ChainMap(arguments, dict(context.outer)),
            opsets={**self.opsets, **schemas.opsets_of(function.opset_import)},
            declared={},
            depth=self.depth + 1,
        )
        for node in functions.instantiate(function, proto):
            inner.convert(node)
        return [inner.values.get(name) for name in function.output]

    def _spelled(self, context: Context, expansion: Sequence[Node | None]) -> list[Node | None]:
        """The expansion, once the node as written is recorded as another way to compute it."""
        names, results = context.proto.output, _by_output(context, expansion)
        missing = [index for index, x in enumerate(results) if x is None and names[index]]
        if missing:
            written = self._opaque(context, Declined("its result is an optional with no element"))
            for index in missing:
                results[index] = written[index]
                self.state.empty.add(written[index])
        elif self.spellings is not None and _deserves_spelling(context, results):
            written = self._as_written(context, _types(results))
            for name, value, spelling in zip(names, results, written):
                if name and value is not None:
                    self.spellings.add(value, spelling)
        return results

    def _opaque(self, context: Context, declined: Declined) -> list[Node]:
        proto = context.proto
        operands = {name: self.values[name] for name in (*proto.input, *context.outer) if name}
        types = inference.output_types(proto, operands, self.opsets, self.declared, self.state)
        wanted = declined.nodes if isinstance(declined, ValueNeeded) else ()
        needs = tuple(dict.fromkeys(x for node in wanted for x in self.state.needs(node)))
        given = (symbols_of(x.type) for x in operands.values())
        # A foreign value, such as a tensor of strings, passes extents on by their aliases.
        fresh = symbols_of(TupleType(tuple(types))).difference(self.state.aliased, *given)
        return self._as_written(context, types, str(declined), needs, fresh)

    def _as_written(
        self,
        context: Context,
        types: Sequence[Type],
        reason: str | None = None,
        needs: tuple[Node, ...] = (),
        fresh: frozenset[str] = frozenset(),
        expansion: tuple[Node, ...] = (),
    ) -> list[Node]:
        proto, state = context.proto, self.state
        definition, captured = proto.SerializeToString(), tuple(context.outer)
        source = Source(
            state.index,
            state.serial(),
            label(proto),
            definition,
            captured,
            reason,
            needs,
            expansion,
            schemas.domain_of(proto.domain),
            context.opset,
        )
        operands = [self.values[name] for name in (*proto.input, *captured) if name]
        type = types[0] if len(types) == 1 else TupleType(tuple(types))
        # A portable model runs in one runtime, which passes the sizes on by itself.
        fresh = frozenset() if fresh and state.departs() else fresh
        node = ops.Onnx(proto.op_type, source, type, fresh)(*operands)
        if fresh:
            state.frame.sizes.append(node)
        return [node] if len(types) == 1 else [ops.Result(i)(node) for i in range(len(types))]


def _is_small_literal(x: Node) -> bool:
    return isinstance(x.op, ops.Const) and x.op.value.size <= SMALL_ELEMENTS


def _require_tensors(context: Context) -> None:
    for x in context.operands:
        if not isinstance(x.type, TensorType):
            raise Declined(f"it reads a value of type {x.type}")


def _by_output(context: Context, expansion: Sequence[Node | None]) -> list[Node | None]:
    return [*expansion, *[None] * context.output_count][: context.output_count]


def _types(results: Sequence[Node | None]) -> list[Type]:
    return [x.type if x else tensors.OnnxType.of(TypeProto()) for x in results]


def _is_outside_standard(context: Context) -> bool:
    """Whether it has a converter, although ONNX has no such operator in the model's opset."""
    domain = schemas.domain_of(context.proto.domain)
    converter = converters().get((domain, context.op_type))
    if converter is None or schemas.find(domain, context.op_type, context.opset):
        return False
    return bool(domain or converter.signature)


def _is_kept_for_export(context: Context) -> bool:
    if context.op_type == "QuantizeLinear" and all(x.is_constant for x in context.operands):
        return False  # folded, it leaves a quantized weight in place of a float one
    return context.op_type.startswith(_KEPT_FOR_EXPORT)


def _deserves_spelling(context: Context, results: Sequence[Node | None]) -> bool:
    """Whether the node as written could ever be the better choice."""
    if context.op_type == "If" and context.operands[0].is_constant:
        return False
    return any(x and x not in context.inputs and not isinstance(x.op, ops.Const) for x in results)
