"""Held-out log density beside a kernel estimate, and the integral on independent points."""

import argparse
import time

import numpy as np
from scipy import special, stats
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity

from jaxbart import BARTDensity

NUM_TEST_ROWS, NUM_CHECK_ROWS = 5000, 200_000


class Boxes:
    """A mixture of flat densities on boxes in the unit cube: nothing but jumps."""

    def __init__(self, rng, size):
        self.low = np.vstack([np.zeros(size), rng.uniform(0, 0.5, (3, size))])
        self.width = np.vstack([np.ones(size), rng.uniform(0.15, 0.5, (3, size))])

    def sample(self, rng, count):
        part = rng.integers(4, size=count)
        return self.low[part] + self.width[part] * rng.random((count, self.low.shape[1]))

    def log_density(self, X):
        inside = np.all((self.low <= X[:, None]) & (X[:, None] <= self.low + self.width), axis=2)
        return np.log(np.mean(inside / self.width.prod(axis=1), axis=1))


class Ridge:
    """Smooth and oblique, which suits kernels: normals with correlation 0.8."""

    def __init__(self, rng, size):
        self.normal = stats.multivariate_normal(
            np.full(size, 0.5), (0.8 + 0.2 * np.eye(size)) / 144
        )

    def sample(self, rng, count):
        return self.normal.rvs(count, rng).reshape(count, -1)

    def log_density(self, X):
        return self.normal.logpdf(X)


def best_kernel_score(X, test):
    """Give the better of a cross-validated round kernel and one shaped by Scott's rule."""
    search = GridSearchCV(KernelDensity(), {"bandwidth": np.geomspace(0.003, 0.2, 14)}).fit(
        X[:2000]
    )
    width = search.best_params_["bandwidth"] * (len(X[:2000]) / len(X)) ** (1 / (4 + X.shape[1]))
    round_kernel = KernelDensity(bandwidth=width).fit(X).score_samples(test).mean()
    return max(round_kernel, stats.gaussian_kde(X.T).logpdf(test.T).mean())


def integrate(model, truth, rng):
    """Integrate by importance sampling from the truth and the flat density, with its error."""
    half = truth.sample(rng, NUM_CHECK_ROWS // 2)
    X = np.vstack([half, rng.random(half.shape)])
    log_proposal = special.logsumexp([truth.log_density(X), np.zeros(len(X))], axis=0, b=0.5)
    ratios = np.exp(model.score_samples(X) - log_proposal)
    return ratios.mean(), np.sqrt(ratios.reshape(2, -1).var(axis=1).mean() / len(X))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--features", nargs="+", type=int, default=[1, 2, 5])
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    print("| Density | Features | Truth | jaxbart | Kernel | Integral | Stated error | Seconds |")
    print("|---" * 8 + "|")
    for kind in Boxes, Ridge:
        for size in args.features:
            rng = np.random.default_rng([args.seed, size])
            truth = kind(rng, size)
            X, test = truth.sample(rng, args.rows), truth.sample(rng, NUM_TEST_ROWS)
            model = BARTDensity(bounds=[(0, 1)] * size, progress=False, random_state=args.seed)
            began = time.time()
            model.fit(X)
            seconds = time.time() - began
            scores = truth.log_density(test).mean(), model.score(test) / len(test)
            cells = [f"{score:.3f}" for score in (*scores, best_kernel_score(X, test))]
            cells += ["{:.4f} ± {:.4f}".format(*integrate(model, truth, rng))]
            cells += [f"{model.integral_error_:.4f}", f"{seconds:.1f}"]
            print("|", " | ".join([kind.__name__.lower(), str(size), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
