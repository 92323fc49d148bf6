"""Priors on a leaf's value. Each turns the two sums of a leaf into an evidence and a draw."""

import math
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.likelihoods import Sums
from jaxbart.forest.tails import integrate_pieces
from jaxbart.forest.variates import log_gamma_variates, to_normal, to_uniform, try_log_gamma

WIDTH = 8  # The five candidate leaves of a site, and three spare: a CPU vectorises only over eight.
SIDE = 0, 0, 1, 0, 1, 0, 0, 0  # Candidates on one side are never drawn together.
RECOIL = 0.8  # A normal leaf that stays is redrawn with minus this correlation (Adler 1981).

# What log Gamma(x) has beyond Stirling's formula, times x, as a polynomial in 1 / x <= 1.
STIRLING = np.polynomial.Chebyshev.interpolate(
    np.vectorize(
        lambda t: (
            (math.lgamma(1 / t) + (1 / t - 0.5) * math.log(t) + 1 / t) / t
            - math.log(2 * math.pi) / (2 * t)
        )
    ),
    deg=6,
    domain=[0, 1],
).convert(kind=np.polynomial.Polynomial, domain=[-1, 1])


class Leaves(Protocol):
    """A prior with mean 0, and a variance of about `1 / precision`."""

    @property
    def precision(self) -> Array:
        """The scalar that sets the spread of the prior."""

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw leaves from the prior."""

    def energy(self, value: Array) -> Array:
        """Give the statistic of a leaf, whose sum is all that leaves say of the precision."""

    def log_density(self, mean_energy: Array) -> Array:
        """Give the mean log density of leaves, up to terms that are free of the precision."""

    def randomness(self, key: Array, is_current: Array) -> Array:
        """Draw what `weigh` needs, as `(tree, ..., WIDTH)`, ahead of the loop over trees.

        `is_current` is `(tree, WIDTH)`, and marks the candidates that are leaves now.
        """

    def weigh(self, randomness: Array, sums: Sums, value: Array) -> tuple[Array, Array]:
        """Integrate the candidates over the prior, and draw each from its conditional posterior.

        The log evidence is relative to the likelihood at the current `value`. A draw may fail,
        with a chance that does not depend on the state of the forest. It then gives back
        `value` and an evidence of NaN, which holds the site in its state.
        """


def _shared(variates: Array) -> Array:
    # Without the barrier, XLA would compute each variate anew for every candidate.
    variates = lax.optimization_barrier(variates)
    return jnp.where(np.array(SIDE, bool), variates[..., 1:], variates[..., :1])


@dataclass(frozen=True)
class GaussianLeaves:
    """Normal leaves, for the additive likelihood."""

    precision: Array

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape, jnp.float32) * lax.rsqrt(self.precision)

    def energy(self, value: Array) -> Array:
        return value**2 / 2

    def log_density(self, mean_energy: Array) -> Array:
        return jnp.log(self.precision) / 2 - self.precision * mean_energy

    def randomness(self, key: Array, is_current: Array) -> Array:
        # Overshooting the mean moves weight between overlapping leaves in fewer sweeps.
        normals = _shared(jax.random.normal(key, (len(is_current), 2), jnp.float32))
        recoil = jnp.float32(RECOIL) * is_current
        return jnp.stack([1 + recoil, normals * jnp.sqrt(1 - recoil**2)], axis=1)

    def weigh(self, randomness: Array, sums: Sums, value: Array) -> tuple[Array, Array]:
        precision, shrinkage = sums.weight + self.precision, value * self.precision
        from_data = sums.total / precision * (sums.total / 2 - shrinkage)
        from_prior = sums.weight / precision * shrinkage * value / 2
        evidence = from_data - from_prior - jnp.log(precision / self.precision) / 2
        pull, noise = randomness[0] * (sums.total - shrinkage), randomness[1] * jnp.sqrt(precision)
        return evidence, value + (pull + noise) / precision


def _two_uniforms(key: Array, num_trees: int) -> Array:
    return _shared(to_uniform(jax.random.bits(key, (num_trees, 2, 2), jnp.uint32)))


@dataclass(frozen=True)
class LaplaceLeaves:
    """Laplace leaves, for the additive likelihood."""

    precision: Array

    @property
    def rate(self) -> Array:
        return jnp.sqrt(2 * self.precision)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.laplace(key, shape, jnp.float32) / self.rate

    def energy(self, value: Array) -> Array:
        return jnp.abs(value)

    def log_density(self, mean_energy: Array) -> Array:
        return jnp.log(self.rate) - self.rate * mean_energy

    def randomness(self, key: Array, is_current: Array) -> Array:
        return _two_uniforms(key, len(is_current))

    def weigh(self, randomness: Array, sums: Sums, value: Array) -> tuple[Array, Array]:
        fall = self.rate * np.array([[-1], [1]], np.float32)
        endless = jnp.full_like(value, jnp.inf)
        evidence, change = integrate_pieces(
            randomness,
            level=jnp.log(self.rate / 2) - fall * value,
            slope=sums.total - fall,
            precision=sums.weight + 1e-10 * self.precision,  # An empty leaf has no curvature.
            low=jnp.stack([-endless, -value]),
            high=jnp.stack([-value, endless]),
        )
        return evidence, value + change


@dataclass(frozen=True)
class TruncatedLeaves:
    """Normal leaves cut off at plus and minus `bound`, for the additive likelihood."""

    precision: Array
    bound: Array

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        root = jnp.sqrt(self.precision)
        ends = -self.bound * root, self.bound * root
        return jax.random.truncated_normal(key, *ends, shape, jnp.float32) / root

    def energy(self, value: Array) -> Array:
        return value**2 / 2

    def log_density(self, mean_energy: Array) -> Array:
        mass = lax.erf(self.bound * jnp.sqrt(self.precision / 2))
        return (
            jnp.log(jnp.sqrt(self.precision / (2 * math.pi)) / mass) - self.precision * mean_energy
        )

    def randomness(self, key: Array, is_current: Array) -> Array:
        return _two_uniforms(key, len(is_current))

    def weigh(self, randomness: Array, sums: Sums, value: Array) -> tuple[Array, Array]:
        evidence, change = integrate_pieces(
            randomness,
            level=self.log_density(self.energy(value)),
            slope=(sums.total - value * self.precision)[None],
            precision=sums.weight + self.precision,
            low=-self.bound - value,
            high=self.bound - value,
        )
        return evidence, jnp.clip(value + change, -self.bound, self.bound)


@dataclass(frozen=True)
class LogGammaLeaves:
    """`exp(leaf) ~ Gamma(precision + 1, rate = precision + 1/2)`, for the multiplicative one."""

    precision: Array

    @property
    def shape(self) -> Array:
        return self.precision + 1

    @property
    def rate(self) -> Array:
        return self.precision + 0.5

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return log_gamma_variates(key, jnp.full(shape, self.shape)) - jnp.log(self.rate)

    def energy(self, value: Array) -> Array:
        return jnp.expm1(value) - value

    def log_density(self, mean_energy: Array) -> Array:
        return -_log_gamma_integral(self.shape, self.rate) - self.precision * mean_energy

    def log_ratio_to_normal(self, value: Array) -> Array:
        """Give the log density of a leaf, less that of a normal one with the same precision."""
        normal = GaussianLeaves(self.precision)
        # Both `log_density`s leave out log(2 pi) / 2, and this one also what is added here.
        own = self.log_density(self.energy(value)) + value - jnp.expm1(value) / 2
        return own - normal.log_density(normal.energy(value))

    def randomness(self, key: Array, is_current: Array) -> Array:
        # Failures must be independent between states, so the candidates share nothing.
        uniforms = to_uniform(jax.random.bits(key, (2, *is_current.shape), jnp.uint32))
        return jnp.stack([to_normal(uniforms[0]), jnp.log(uniforms[1])], axis=1)

    def weigh(self, randomness: Array, sums: Sums, value: Array) -> tuple[Array, Array]:
        prior_rate = self.rate * jnp.exp(value)
        shape, rate = self.shape + sums.weight, prior_rate + sums.total
        evidence = _log_gamma_integral(shape, rate) - _log_gamma_integral(self.shape, prior_rate)
        change, accepted = try_log_gamma(randomness[0], randomness[1], shape, rate)
        return jnp.where(accepted, evidence, jnp.nan), jnp.where(accepted, value + change, value)


def _log_gamma_integral(shape: Array, rate: Array) -> Array:
    """Integrate `exp(shape * x - rate * expm1(x))`, in logs and less a constant; `shape >= 1`.

    Stirling's formula lets the large terms of the log-gamma function cancel on paper.
    """
    inverse = 1 / shape
    deviance = shape * ((rate - shape) * inverse - log_quotient(rate, shape, rate - shape))
    return deviance + jnp.log(inverse) / 2 + stirling_remainder(inverse)


def log_quotient(above: Array, below: Array, difference: Array) -> Array:
    """Give `log(above / below)`, which near 0 is as accurate as `difference = above - below`."""
    inverse = 1 / below
    gap = difference * inverse
    return jnp.where(gap > -0.5, jnp.log1p(gap), jnp.log(above * inverse))


def stirling_remainder(inverse: Array) -> Array:
    """Give what the log-gamma function has beyond Stirling's formula, at `1 / inverse >= 1`."""
    return jnp.polyval(STIRLING.coef[::-1].astype(np.float32), inverse) * inverse
