"""Take a log density apart into the terms of its last sums.

At a million rows float32 holds a total only to about 0.1, which is too coarse to accept a move by.
The changes of the single terms can be summed instead. Work that is free of the fit is also done
here, once, where the loop over trees would repeat it at every visit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal, Primitive

SUMS = {"reduce_sum", "dot_general"}
# JAX's operations that are linear in all their inputs at once. `select_n` is too, in its choices.
LINEAR = {"add", "sub", "neg", "reduce_sum", "convert_element_type", "copy"}
LINEAR |= {"broadcast_in_dim", "concatenate", "reshape", "squeeze", "stack", "transpose"}


@dataclass(frozen=True)
class Place:
    """Stands for one array of a traced function."""

    number: int


FIT = Place(0)


class Operation(NamedTuple):
    """One of JAX's operations. It compares by value, so a density traced again compiles nothing."""

    primitive: Primitive
    settings: tuple[tuple[str, Any], ...]
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Terms:
    """A function of the fit, which gives arrays whose total is the log density less a constant.

    `operations` lead from the fit and the `constants` to the `total`. The last of them, `sums`, are
    linear in the `parts`.
    """

    constants: dict[int, Any]
    operations: tuple[Operation, ...] = field(metadata={"static": True})
    sums: tuple[Operation, ...] = field(metadata={"static": True})
    parts: tuple[Place, ...] = field(metadata={"static": True})
    total: Place = field(metadata={"static": True})

    @classmethod
    def of(cls, traced: Any) -> "Terms":
        """Take apart a scalar function from `make_jaxpr`, whose result depends on the fit."""
        recorder = _Recorder()
        [total] = recorder.follow(traced, [FIT])
        sums: list[Operation] = []
        needed = {total: None}  # A set that keeps its order.
        for operation in reversed(recorder.operations):
            if operation.outputs[0] in needed and operation.outputs[0] in recorder.summed:
                sums.insert(0, operation)
                del needed[operation.outputs[0]]
                needed |= dict.fromkeys(operation.inputs)
        parts = tuple(place for place in needed if place.number not in recorder.constants)
        return cls(recorder.constants, tuple(recorder.operations), tuple(sums), parts, total)

    def __call__(self, fit: Array) -> list[Array]:
        values = self._run(self.operations, {FIT: fit})
        parts = [values[place] for place in self.parts]

        def total(parts: list[Array]) -> Array:
            return self._run(self.sums, dict(zip(self.parts, parts, strict=True)))[self.total]

        weights = jax.grad(total)([jnp.zeros_like(part) for part in parts])
        by_shape: dict[tuple[int, ...], Array] = {}
        for weight, part in zip(weights, parts, strict=True):
            term = jnp.where(weight == 0, 0, weight * part)
            by_shape[part.shape] = by_shape[part.shape] + term if part.shape in by_shape else term
        return list(by_shape.values())

    def _run(self, operations: Sequence[Operation], given: dict[Place, Any]) -> dict[Place, Any]:
        values = {Place(number): value for number, value in self.constants.items()} | given
        for primitive, settings, inputs, outputs in operations:
            results = _bind(primitive, dict(settings), [values[place] for place in inputs])
            values.update(zip(outputs, results, strict=True))
        return values


def _bind(primitive: Primitive, settings: dict[str, Any], inputs: Sequence[Any]) -> Sequence[Any]:
    results = primitive.bind(*inputs, **primitive.get_bind_params(settings))
    return results if primitive.multiple_results else [results]


class _Recorder:
    """Runs what is free of the fit, and lists the rest. `summed` are linear in some sum."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.constants: dict[int, Any] = {}
        self.summed: set[Place] = set()
        self._numbers = count(FIT.number + 1)

    def follow(self, traced: Any, arguments: Sequence[Any]) -> list[Any]:
        """Give the results of a function from `make_jaxpr`, each as an array or a `Place`."""
        names = *traced.jaxpr.constvars, *traced.jaxpr.invars
        values = dict(zip(names, (*traced.consts, *arguments), strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for equation in traced.jaxpr.eqns:
            inputs = list(map(read, equation.invars))
            if not any(isinstance(value, Place) for value in inputs):
                outputs = _bind(equation.primitive, equation.params, inputs)
            elif equation.primitive.name == "jit":
                outputs = self.follow(equation.params["jaxpr"], inputs)
            elif _is_inner_product(equation, inputs):
                by_entry = jax.make_jaxpr(lambda a, b: jnp.sum(a * b))
                outputs = self.follow(by_entry(*(atom.aval for atom in equation.invars)), inputs)
            else:
                outputs = self._record(equation, inputs)
            values.update(zip(equation.outvars, outputs, strict=True))
        return list(map(read, traced.jaxpr.outvars))

    def _record(self, equation: Any, inputs: Sequence[Any]) -> Sequence[Place]:
        places = tuple(map(self._place, inputs))
        outputs = tuple(Place(next(self._numbers)) for _ in equation.outvars)
        settings = tuple(equation.params.items())
        self.operations.append(Operation(equation.primitive, settings, places, outputs))
        follows_a_sum = equation.primitive.name in SUMS or self.summed.intersection(places)
        if follows_a_sum and _is_linear(equation, inputs):
            self.summed.update(outputs)
        return outputs

    def _place(self, value: Any) -> Place:
        if isinstance(value, Place):
            return value
        self.constants[number := next(self._numbers)] = value
        return Place(number)


def _is_inner_product(equation: Any, inputs: Sequence[Any]) -> bool:
    """`a @ b` of two vectors that both vary is a sum, but is linear only in their products."""
    if equation.primitive.name != "dot_general" or equation.outvars[0].aval.ndim:
        return False
    pairs = zip(inputs, equation.invars, strict=True)
    return all(isinstance(value, Place) and atom.aval.ndim == 1 for value, atom in pairs)


def _is_linear(equation: Any, inputs: Sequence[Any]) -> bool:
    name, varies = equation.primitive.name, [isinstance(value, Place) for value in inputs]
    floats = [atom for atom, x in zip(equation.invars, varies, strict=True) if x] + equation.outvars
    if not all(jnp.issubdtype(atom.aval.dtype, jnp.floating) for atom in floats):
        return False
    if name in ("mul", "dot_general"):
        return sum(varies) == 1
    return not varies[1] if name == "div" else name in LINEAR or name == "select_n"
