"""Mean functions that a chain can miss altogether, or fit with too much confidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxbart import datasets

NUM_TEST_ROWS = 1000


def parity(order):
    """No feature, and no smaller set of them, says anything alone."""
    return lambda X: np.sign(X[:, :order] - 0.5).prod(axis=1)


def board(size):
    return lambda X: (-1.0) ** np.floor(size * X[:, :2]).sum(axis=1)


def product(X):
    return 9 * (2 * X[:, :4] - 1).prod(axis=1)


def bump(X):
    return 5 * np.exp(-((X[:, :2] - [0.4, 0.6]) ** 2).sum(axis=1) / (2 * 0.05**2))


def rates(X):
    return np.where(X[:, 0] > 0.9, 5, np.where(X[:, 1] > 0.5, 1e-3, 1e-6))


class Case(NamedTuple):
    """A function of uniform features. With no `noise`, it is the rate of Poisson counts."""

    mean: Callable
    num_features: int = 10
    noise: float | None = 0.3
    num_rows: int = 1000

    def sample(self, seed):
        """Give the training rows, their outcomes and exposures, test rows and their true means."""
        rng = np.random.default_rng(seed)
        X, rows = (rng.random((n, self.num_features)) for n in (self.num_rows, NUM_TEST_ROWS))
        if self.noise is None:
            exposure = 10 ** rng.uniform(0, 6, len(X))
            return X, rng.poisson(exposure * self.mean(X)), exposure, rows, self.mean(rows)
        return X, self.mean(X) + self.noise * rng.normal(size=len(X)), None, rows, self.mean(rows)


CASES = {
    "xor-10": Case(parity(2)),
    "xor-50": Case(parity(2), num_features=50),
    "parity": Case(parity(3)),
    "board-4": Case(board(4), num_features=5),
    "product": Case(product),
    "bump": Case(bump),
    "quiet": Case(datasets.friedman, noise=0.001),
    "rates": Case(rates, num_features=4, noise=None, num_rows=400),
    "board-8": Case(board(8), num_features=2, num_rows=2000),
}
