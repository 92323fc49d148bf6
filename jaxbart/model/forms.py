"""The likelihood of one predictor given all else, which is all that a term knows of a family.

Each form is a sum over rows, as a function of the `(row,)` value of the predictor. `less(rest)`
gives the form for what is added to `rest`. `pull(value)` gives each row's curvature and slope.
`gain(value, change)` gives each row's rise, in a way that float32 holds for large counts too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxbart.forest import likelihoods
from jaxbart.forest.likelihoods import Sums

GAUSSIAN, POISSON, LOGISTIC, GENERAL = "gaussian", "poisson", "logistic", "general"


class Gaussian(NamedTuple):
    """`target ~ Normal(value, 1 / precision)`. The precision may be a scalar."""

    target: Array
    precision: Array

    def less(self, rest: Array) -> "Gaussian":
        return self._replace(target=self.target - rest)

    def pull(self, value: Array) -> Sums:
        return Sums(self.precision, self.precision * (self.target - value))

    def gain(self, value: Array, change: Array) -> Array:
        return self.precision * change * (self.target - value - change / 2)


class Poisson(NamedTuple):
    """`counts ~ Poisson(exp(log_exposure + value))`, where counts need not be whole."""

    counts: Array
    log_exposure: Array

    def less(self, rest: Array) -> "Poisson":
        return self._replace(log_exposure=self.log_exposure + rest)

    def pull(self, value: Array) -> Sums:
        mean = jnp.exp(self.log_exposure + value)
        return Sums(mean, self.counts - mean)

    def gain(self, value: Array, change: Array) -> Array:
        mean = jnp.exp(self.log_exposure + value)
        short = mean * jnp.expm1(change.clip(max=2))
        long = jnp.exp(self.log_exposure + value + change) - mean
        return self.counts * change - jnp.where(change < 1, short, long)


class Logistic(NamedTuple):
    """`successes` and `failures`, which need not be whole, at log odds `offset + value`."""

    successes: Array
    failures: Array
    offset: Array

    def less(self, rest: Array) -> "Logistic":
        return self._replace(offset=self.offset + rest)

    def _chances(self, value: Array) -> tuple[Array, Array]:
        return jax.nn.sigmoid(self.offset + value), jax.nn.sigmoid(-self.offset - value)

    def pull(self, value: Array) -> Sums:
        win, lose = self._chances(value)
        trials = self.successes + self.failures
        return Sums(trials * win * lose, self.successes * lose - self.failures * win)

    def gain(self, value: Array, change: Array) -> Array:
        def rise(odds: Array, change: Array) -> Array:
            """Give the rise in a log chance. A short step needs a form that cannot cancel."""
            short = -jnp.log1p(jax.nn.sigmoid(-odds) * jnp.expm1(-change.clip(-2, 2)))
            long = jax.nn.log_sigmoid(odds + change) - jax.nn.log_sigmoid(odds)
            return jnp.where(jnp.abs(change) < 1, short, long)

        odds = self.offset + value
        return self.successes * rise(odds, change) + self.failures * rise(-odds, -change)


class General(NamedTuple):
    """Each row has the log-likelihood `log_prob(offset + value)`. That function is a pytree."""

    log_prob: Callable[[Array], Array]
    offset: Any = 0.0

    def less(self, rest: Array) -> "General":
        return self._replace(offset=self.offset + rest)

    def pull(self, value: Array) -> Sums:
        point = likelihoods.General(self.log_prob, len(value)).to_working(self.offset + value)
        return Sums(jnp.abs(point.stand_in.weight), point.stand_in.total)

    def gain(self, value: Array, change: Array) -> Array:
        return self.log_prob(self.offset + value + change) - self.log_prob(self.offset + value)


Form = Gaussian | Poisson | Logistic | General


def times(form: Form, by: Array, value: Array) -> Gaussian | General:
    """Give the likelihood of what `by` multiplies. The product is now `value`."""
    if isinstance(form, Gaussian):
        return Gaussian(form.target / jnp.where(by == 0, 1, by), form.precision * by**2)
    return General(Partial(_of_factor, form, by, value))


def _of_factor(form: Form, by: Array, value: Array, factor: Array) -> Array:
    if isinstance(form, General):
        return form.log_prob(form.offset + by * factor)
    return form.gain(value, by * factor - value)
