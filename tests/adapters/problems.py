"""Data sets drawn from a partly linear model's prior, on which exact intervals are calibrated."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxbart import ForestPrior, SplitNet, evaluate, sample_prior

NUM_SETS, NUM_ROWS, NEW = 60, 100, 3
ROWS = np.random.default_rng(0).random((NUM_ROWS + NEW, 2))
# It shares its variation with a feature, so errors that took the forest for known would be small.
DOSE = np.float32(2 * ROWS[:NUM_ROWS, 0] + np.random.default_rng(1).normal(0, 0.4, NUM_ROWS))
NET = SplitNet.from_data(ROWS)
BINS, NEW_BINS = NET.encode(ROWS[:NUM_ROWS]), NET.encode(ROWS[NUM_ROWS:])
PRIOR = ForestPrior.create(NET, num_trees=16, scale=1.5, max_depth=2)
SLOPE_SD, LOG_SIGMA = 2.0, (-0.3, 0.3)
KEYS = jax.random.split(jax.random.key(0), NUM_SETS)


def simulate():
    """Give the outcomes, and the true slope, log sigma and f at new rows of each set."""
    rng, keys = np.random.default_rng(2), jax.random.split(jax.random.key(1), NUM_SETS)
    states = jax.jit(jax.vmap(sample_prior, (0, None, None)))(keys, PRIOR, BINS)
    slope, log_sigma = rng.normal(0, SLOPE_SD, (NUM_SETS, 1)), rng.normal(*LOG_SIGMA, (NUM_SETS, 1))
    y = rng.normal(states.fit + slope * DOSE, np.exp(log_sigma))
    return np.float32(y), np.hstack([slope, log_sigma, evaluate(states.forest, NEW_BINS)])


def assert_calibrated(estimates, errors, truth, most_errors):
    """Check that `(set, parameter)` misses have the size that their standard errors claim."""
    scores = np.asarray((estimates - truth) / errors)
    assert np.all(np.abs(scores.mean(axis=0)) < 4 / NUM_SETS**0.5), scores.mean(axis=0)
    low, high = stats.chi2.ppf([1e-4, 1 - 1e-4], NUM_SETS)
    squares = np.sum(scores**2, axis=0)
    assert np.all((low < squares) & (squares < high)), squares
    assert np.all(
        np.mean(np.abs(scores) < 1.645, axis=0) >= stats.binom.ppf(1e-4, NUM_SETS, 0.9) / NUM_SETS
    )
    assert np.all(
        np.asarray(errors).mean(axis=0)[:2] < most_errors
    )  # The prior alone is calibrated too.


def stops(name):
    """Expect the error of a chain that is not finite, which JAX may wrap in one of its own."""
    errors = ValueError, jax.errors.JaxRuntimeError
    return pytest.raises(errors, match=f"stopped being finite in {name}")
