"""Synthetic regressions with a known mean function."""

import numpy as np

NUM_TEST_ROWS = 1000


def friedman(rng, num_rows):
    """Friedman's smooth function of 5 uniform features out of 10."""
    X = rng.random((num_rows, 10))
    a, b, c, d, e = X.T[:5]
    return X, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def jumps(rng, num_rows):
    """Steps and interactions in 20 features: normal, skewed, binary and small counts."""
    shape = num_rows, 5
    normal, skewed = rng.normal(size=shape), rng.lognormal(size=shape)
    binary, counts = rng.random(shape) < 0.3, rng.poisson(2, shape)
    mean = 4 * (normal[:, 0] > 0.3) * (skewed[:, 0] < 2) + 3 * binary[:, 0] * (counts[:, 0] > 1)
    mean = mean + np.where(binary[:, 1], 2 * np.sin(2 * normal[:, 1]), np.log(skewed[:, 1]))
    return np.hstack([normal, skewed, binary, counts]), mean


def wide(rng, num_rows):
    """Decaying smooth effects of 100 correlated features."""
    X = rng.normal(size=(num_rows, 100)) + 0.5 * rng.normal(size=(num_rows, 1))
    return X, np.tanh(X) @ (4 * (-0.7) ** np.arange(100)) + X[:, 0] * (X[:, 1] > 0)


GENERATORS = {"friedman": friedman, "jumps": jumps, "wide": wide}


def make_problem(name, num_rows, seed):
    """Give training rows, outcomes with unit noise, test rows and their true means."""
    rng = np.random.default_rng([seed, num_rows])
    X, mean = GENERATORS[name](rng, num_rows)
    return X, mean + rng.normal(size=num_rows), *GENERATORS[name](rng, NUM_TEST_ROWS)
