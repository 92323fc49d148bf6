"""Each leaf prior against float64 quadrature, from an empty leaf to a million rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxbart.forest.leaves import WIDTH, LaplaceLeaves, LogGammaLeaves, TruncatedLeaves
from jaxbart.forest.likelihoods import Sums
from jaxbart.forest.tails import normal_excess
from jaxbart.forest.variates import to_uniform

PRECISION, BOUND = jnp.float32(400), jnp.float32(0.1)
KINDS = {
    "laplace": (LaplaceLeaves(PRECISION), stats.laplace(scale=0.05 / 2**0.5)),
    "truncated": (TruncatedLeaves(PRECISION, BOUND), stats.truncnorm(-2, 2, scale=0.05)),
    "log-gamma": (LogGammaLeaves(PRECISION), stats.loggamma(401, loc=-np.log(400.5))),
}


def posterior_on_grid(kind, weight, total, value):
    """Give the log evidence, and the distribution function on a grid that follows the mass."""
    ends = (-BOUND.item(), BOUND.item()) if kind == "truncated" else (-20, 20)
    for _ in range(3):
        x = np.linspace(*ends, 20_001)
        change = x - value
        gain = total * change - weight * change**2 / 2
        gain = weight * change - total * np.expm1(change) if kind == "log-gamma" else gain
        log_density = gain + KINDS[kind][1].logpdf(x * (1 - 1e-7))
        (kept,) = np.nonzero(log_density > log_density.max() - 30)
        ends = x[max(kept[0] - 1, 0)], x[min(kept[-1] + 1, len(x) - 1)]
    log_mass = np.logaddexp(log_density[1:], log_density[:-1]) + np.log((x[1] - x[0]) / 2)
    return special.logsumexp(log_mass), x[1:], np.cumsum(special.softmax(log_mass))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("weight", "pull", "value"),
    [(0, 0, 0.05), (3, 1, -0.02), (500, -2, 0.0), (500, 40, 0.09), (1e6, 2, 0.0999), (1e6, 0, 0)],
)
def test_evidence_and_draws_match_quadrature(kind, weight, pull, value):
    leaves, total = KINDS[kind][0], pull * weight**0.5 + (weight if kind == "log-gamma" else 0)
    weight, total, value = (np.full(WIDTH, x, np.float32) for x in (weight, total, value))

    weigh = jax.vmap(leaves.weigh, (0, None, None))
    randomness = leaves.randomness(jax.random.key(0), np.zeros((8000, WIDTH), bool))
    evidence, draws = weigh(randomness, Sums(weight, total), value)

    expected, grid, cdf = posterior_on_grid(kind, *(float(x[0]) for x in (weight, total, value)))
    drawn = np.isfinite(evidence[:, 0])
    assert drawn.mean() > 0.95
    np.testing.assert_allclose(evidence[drawn, 0], expected, rtol=1e-5, atol=2e-3)
    assert stats.kstest(draws[drawn, 0], lambda x: np.interp(x, grid, cdf)).pvalue > 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_prior_draws_have_the_stated_distribution(kind):
    leaves, distribution = KINDS[kind]

    draws = leaves.sample(jax.random.key(0), (50_000,))

    assert stats.kstest(np.asarray(draws, float), distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize("bound", [-40, -3, 0, 1.5, 7.9, 8.1, 40, 1000])
def test_truncated_normal_variates_hold_far_into_the_tail(bound):
    shares = to_uniform(jax.random.bits(jax.random.key(0), (50_000,), jnp.uint32))

    excess = np.asarray(normal_excess(jnp.full(len(shares), bound, jnp.float32), shares), float)

    beyond = np.exp(special.log_ndtr(-bound - excess) - special.log_ndtr(-float(bound)))
    np.testing.assert_allclose(beyond, shares, atol=2e-4)
