"""Prove from its operations, before any compiling, that a log density is normal or Poisson.

Each array that depends on the fit is described as a sum of monomials `f**degree * exp(rate * f)`,
where `f` is one row's fit and the coefficients are free of it. Whatever this file does not know
has no form. That is always safe, since such a density gets the general update.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from jax.extend.core import Literal

Monomials = frozenset[tuple[int, float]]  # Each is a degree and a rate.

ONE: Monomials = frozenset({(0, 0)})
LINEAR: Monomials = ONE | {(1, 0)}
NORMAL: Monomials = LINEAR | {(2, 0)}
POISSON: Monomials = LINEAR | {(0, 1)}

# JAX's operations that only call a traced function, with the parameter that holds it.
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
MOVES = {"broadcast_in_dim", "dynamic_slice", "gather", "reshape", "rev", "slice", "squeeze"}
MOVES |= {"transpose"}
JOINS = {"concatenate", "stack", "reduce_sum"}
POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}


@dataclass(frozen=True)
class Constant:
    """An array that is free of the fit. `number` is all its entries, where that is known."""

    number: float | None = None


@dataclass(frozen=True)
class Varying:
    """An array whose entries are sums of `monomials`.

    Attributes
    ----------
    monomials : frozenset
    slope : float or None
        If known, each entry is this number times its row's fit, plus a constant.
    rows : object or None
        Arrays with the same token have the same row at each entry. With None, an entry may hold
        monomials of several rows, so a product or a curve of it would couple them.
    """

    monomials: Monomials = LINEAR
    slope: float | None = 1.0
    rows: object = field(default_factory=object)


Form = Constant | Varying | None


def has_form(traced: Any, monomials: Monomials) -> bool:
    """Say whether a function of the fit, from `make_jaxpr`, sums only these over single rows."""
    [form] = read_forms(traced, [Varying()])
    return form is not None and _monomials(form) <= monomials


def read_forms(traced: Any, arguments: Sequence[Form]) -> list[Form]:
    """Give the form of each result of a function from `make_jaxpr`."""
    forms = dict(zip(traced.jaxpr.invars, arguments, strict=True))

    def read(atom: Any) -> Form:
        if isinstance(atom, Literal):
            is_number = np.ndim(atom.val) == 0 and np.asarray(atom.val).dtype.kind in "iuf"
            return Constant(float(atom.val) if is_number else None)
        return forms.get(atom, Constant())

    for equation in traced.jaxpr.eqns:
        name, inputs = equation.primitive.name, list(map(read, equation.invars))
        if name in CALLS:
            outputs = read_forms(equation.params[CALLS[name]], inputs)
        elif name in ("copy", "device_put"):
            outputs = inputs
        else:
            outputs = [_apply(equation, inputs)] * len(equation.outvars)
        forms.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, traced.jaxpr.outvars))


def _apply(equation: Any, inputs: list[Any]) -> Form:
    name = equation.primitive.name
    if name == "convert_element_type" and equation.params["new_dtype"] in (np.float32, np.float64):
        return inputs[0]
    if all(isinstance(form, Constant) for form in inputs):
        return inputs[0] if name == "broadcast_in_dim" else Constant()
    if None in inputs:
        return None
    if _tests_finiteness(equation, inputs):
        return Constant()
    if name in MOVES and isinstance(inputs[0], Varying):
        return replace(inputs[0], rows=inputs[0].rows and object())
    if name in JOINS:
        return replace(reduce(_add, inputs), slope=None, rows=None)
    if name == "select_n" and isinstance(inputs[0], Constant):
        return replace(reduce(_add, inputs), slope=None)
    if name == "dot_general":
        (left, right), _ = equation.params["dimension_numbers"]
        is_by_entry = left == right == (0,) and equation.outvars[0].aval.shape == ()
        if is_by_entry or any(isinstance(form, Constant) for form in inputs):
            product = _multiply(*inputs)
            return product and replace(product, slope=None, rows=None)
    if name in POWERS or name == "integer_pow":
        return _power(inputs[0], POWERS.get(name) or equation.params["y"])
    return RULES[name](*inputs) if name in RULES else None


def _tests_finiteness(equation: Any, inputs: list[Any]) -> bool:
    """Libraries guard their densities with such tests, which every finite fit passes alike."""
    if equation.primitive.name not in ("eq", "ne"):
        return False
    has_infinity = any(form in (Constant(math.inf), Constant(-math.inf)) for form in inputs)
    return has_infinity or equation.invars[0] is equation.invars[1]


def _monomials(form: Constant | Varying) -> Monomials:
    return ONE if isinstance(form, Constant) else form.monomials


def _add(first: Any, second: Any) -> Any:
    if isinstance(first, Constant):
        first, second = second, first
    if isinstance(first, Constant):
        return Constant()
    if isinstance(second, Constant):
        return replace(first, monomials=first.monomials | ONE)
    rows = first.rows if first.rows is second.rows else None
    slope = None if None in (rows, first.slope, second.slope) else first.slope + second.slope
    return Varying(first.monomials | second.monomials, slope, rows)


def _multiply(first: Any, second: Any) -> Any:
    if isinstance(first, Constant):
        first, second = second, first
    if first is None or second is None:
        return None
    if isinstance(first, Constant):
        return Constant(
            None if None in (first.number, second.number) else first.number * second.number
        )
    if isinstance(second, Constant):
        slope = None if None in (first.slope, second.number) else first.slope * second.number
        return replace(first, slope=slope)
    if first.rows is None or first.rows is not second.rows:
        return None
    pairs = ((d + e, r + s) for d, r in first.monomials for e, s in second.monomials)
    return Varying(frozenset(pairs), None, first.rows)


def _rate(form: Varying) -> float | None:
    """Give the rate of an array whose entries are each a multiple of one row's exponential."""
    (degree, rate), *others = form.monomials
    return None if degree or others or form.rows is None else rate


def _power(base: Any, exponent: float | None) -> Any:
    if isinstance(base, Constant):
        return Constant(1 / base.number if base.number and exponent == -1 else None)
    if exponent is not None and (rate := _rate(base)) is not None:
        return Varying(frozenset({(0, rate * exponent)}), None, base.rows)
    return _multiply(base, base) if exponent == 2 else None


def _exp(form: Varying) -> Form:
    return None if form.slope is None else Varying(frozenset({(0, form.slope)}), None, form.rows)


def _log(form: Varying) -> Form:
    return None if (rate := _rate(form)) is None else Varying(LINEAR, rate, form.rows)


RULES: dict[str, Callable[..., Form]] = {
    "add": _add,
    "sub": lambda first, second: _add(first, _multiply(second, Constant(-1))),
    "neg": lambda form: _multiply(form, Constant(-1)),
    "mul": _multiply,
    "div": lambda first, second: _multiply(first, _power(second, -1)),
    "pow": lambda base, power: _power(base, power.number) if isinstance(power, Constant) else None,
    "exp": _exp,
    "log": _log,
}
