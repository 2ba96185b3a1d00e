"""Cutting a replica's step at each exchange with the other replicas, so that XLA can compile all that lies between.

A step cannot be compiled whole, as the exchanges are collective operations. Nor can it be written as several functions,
as a method may ask for a mean in the middle of its loss. So it is traced once, as if for one device, and its graph is
cut. BDMatch's has three pieces: the forward pass, the losses with the backward pass, and the update.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bdkeras.runtime import Tensor

# Under XLA, a piece passes on the results of only these operations. A later one works the others out again, which is
# cheaper than to write them to memory and read them back.
WORTH_KEEPING = {
    *("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2", "Einsum"),
    *("Mean", "Sum", "StopGradient"),
}

Collective = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Exchange:
    collective: Collective
    sent: Tensor
    received: Tensor


@dataclass(frozen=True)
class _Piece:
    """A part of a graph, and the names of the tensors that it takes and gives."""

    definition: tf.compat.v1.GraphDef
    inputs: set[str]
    outputs: list[str]


_exchanges: ContextVar[list[_Exchange] | None] = ContextVar("exchanges", default=None)


def exchanged(collective: Collective, value: Tensor, shape: Sequence[int]) -> Tensor:
    """Return `collective(value)`, which has this shape. While `Pieces` traces, mark the place for a cut instead."""
    exchanges = _exchanges.get()
    if exchanges is None:
        return collective(value)
    exchanges.append(_Exchange(collective, tf.identity(value), tf.compat.v1.placeholder(value.dtype, shape)))
    return exchanges[-1].received


class Pieces:
    """A function that is traced once and cut at its exchanges, and that any replica can run on its own variables.

    Args:
        function: Returns one tensor. Under XLA, it may set variables only after its last exchange.
        arguments: What to trace it with.
        xla: Compile each piece.

    Attributes:
        variables: Those that the function reads or sets.
    """

    def __init__(self, function: Callable[..., Tensor], arguments: Sequence[Any], xla: bool) -> None:
        self._xla = xla
        self._exchanges: list[_Exchange] = []
        token = _exchanges.set(self._exchanges)
        try:
            traced = tf.function(function, autograph=False).get_concrete_function(*arguments)
        finally:
            _exchanges.reset(token)
        self.variables: Sequence[tf.Variable] = traced.variables
        self._graph = traced.graph
        self._pieces = self._cut()

    def __call__(self, arguments: Sequence[Any], variables: Sequence[tf.Variable]) -> Tensor:
        """Run the function within `strategy.run`, with this replica's `variables` in place of the traced ones."""
        own_handle = {id(traced.handle): own.handle for traced, own in zip(self.variables, variables, strict=True)}
        given = tf.nest.flatten(arguments)
        values = {tensor.name: value for tensor, value in zip(self._graph.inputs[: len(given)], given, strict=True)}
        values |= {inner.name: own_handle.get(id(outer), outer) for outer, inner in self._graph.captures}
        for piece, exchange in zip(self._pieces[:-1], self._exchanges, strict=True):
            values |= self._run(piece, values)
            values[exchange.received.name] = exchange.collective(values[exchange.sent.name])
        return self._run(self._pieces[-1], values)[self._graph.outputs[0].name]

    def _run(self, piece: _Piece, values: dict[str, Tensor]) -> dict[str, Tensor]:
        @tf.function(jit_compile=self._xla, autograph=False)
        def step_piece() -> list[Tensor]:
            graph = tf.compat.v1.get_default_graph()
            inputs = {name: graph.capture(values[name]) for name in sorted(piece.inputs)}
            return tf.graph_util.import_graph_def(piece.definition, inputs, piece.outputs)

        return dict(zip(piece.outputs, step_piece(), strict=True))

    def _cut(self) -> list[_Piece]:
        """Give each piece the operations that its exchange needs, and the last piece all that remain."""
        graph = self._graph
        results = [*(exchange.sent for exchange in self._exchanges), *graph.outputs]
        done = {tensor.op for tensor in (*graph.inputs, *(exchange.received for exchange in self._exchanges))}
        groups = []
        for result in results:
            goals = [result.op, *(graph.control_outputs if result is results[-1] else ())]
            groups.append(_needed_for(goals, done))
            done |= set(filter(self._is_kept, groups[-1]))

        inputs = [{tensor.name for op in group for tensor in op.inputs if tensor.op not in group} for group in groups]
        passed_on = set().union(*inputs)
        library = graph.as_graph_def().library
        pieces = []
        for group, own_inputs, result in zip(groups, inputs, results, strict=True):
            in_order = [op for op in graph.get_operations() if op in group]
            outputs = [tensor.name for op in in_order for tensor in op.outputs if tensor.name in passed_on]
            pieces.append(_Piece(_definition(in_order, library), own_inputs, [result.name, *outputs]))
        return pieces

    def _is_kept(self, op: tf.Operation) -> bool:
        """Tell whether later pieces take an operation's results from the first piece that runs it."""
        if not self._xla:
            return op.type != "Const"
        if op.op_def.is_stateful:
            return op.type != "ReadVariableOp"
        # Integers may be shapes, which XLA has to know when it compiles.
        return op.type in WORTH_KEEPING and op.outputs[0].dtype.is_floating


def _needed_for(goals: Iterable[tf.Operation], done: set[tf.Operation]) -> set[tf.Operation]:
    """Return the goals and all the operations that lead to them, as far back as those that are done."""
    needed: set[tf.Operation] = set()
    waiting = list(goals)
    while waiting:
        op = waiting.pop()
        if op not in needed and op not in done:
            needed.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return needed


def _definition(operations: Sequence[tf.Operation], library: Any) -> tf.compat.v1.GraphDef:
    """Return the operations as a graph of their own, tied neither to a device nor to operations outside it."""
    names = {op.name for op in operations}
    definition = tf.compat.v1.GraphDef(node=[op.node_def for op in operations], library=library)
    definition.versions.CopyFrom(operations[0].graph.graph_def_versions)
    for node in definition.node:
        node.device = ""
        node.attr.pop("_class", None)
        node.input[:] = [name for name in node.input if not name.startswith("^") or name[1:] in names]
    return definition
