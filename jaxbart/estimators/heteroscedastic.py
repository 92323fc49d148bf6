"""The estimator for regression whose noise depends on the features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jaxbart.estimators.jobs import Job
from jaxbart.estimators.regression_posterior import RegressionPosterior
from jaxbart.estimators.regressor import BARTRegressor, Problem
from jaxbart.forest.arguments import check_count, check_number
from jaxbart.models.heteroscedastic import HETEROSCEDASTIC, Heteroscedastic


@dataclass(frozen=True)
class HeteroscedasticPosterior(RegressionPosterior):
    """The noise is `sigma * exp(-others["precision"] / 2)`."""

    estimator = "BARTHeteroscedastic"

    def _sds(self, sums: Array, scale: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        xp = sums.__array_namespace__()
        return xp.exp(sums[self.sigma.size :] / -2) * super()._sds(sums, scale)

    def noise_draws(self, matrix: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the noise's standard deviation."""
        bins, scale = self.net.bin(matrix), np.array([self.spread * self.weighting.usual_noise])
        return self._all_draws(bins, 1, lambda sums: self._sds(sums, scale), joint=True)[:, :, 0]


@dataclass(kw_only=True, eq=False, repr=False)
class BARTHeteroscedastic(BARTRegressor):
    """Regression with noise of standard deviation `sigma * exp(-h(x) / 2)`, for a second forest h.

    It takes the parameters of `BARTRegressor`, and has its methods. Intervals, log-likelihoods and
    new observations all follow the noise at each row.

    Parameters
    ----------
    num_noise_trees : int
    noise_scale : float, optional
        The prior standard deviation of `h`, the log precision. By default it is sampled about 1.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTHeteroscedastic
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((200, 3))
    >>> y = rng.normal(X[:, 0], np.where(X[:, 1] > 0.5, 1.0, 0.1))
    >>> model = BARTHeteroscedastic(num_chains=2, random_state=0).fit(X, y)
    >>> model.noise_draws([[0.5, 0.1, 0.5], [0.5, 0.9, 0.5]]).mean(axis=(0, 1)).round()
    array([0., 1.])
    """

    num_noise_trees: int = 40
    noise_scale: float | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("num_noise_trees", self.num_noise_trees, 1)
        self._check_storage(int(self.num_trees) + int(self.num_noise_trees))
        if self.noise_scale is not None:
            check_number("noise_scale", self.noise_scale, 1e-6, 20)

    def _sample(self, job: Job, problem: Problem) -> RegressionPosterior:
        prior = self._forest_prior(
            problem.schema,
            problem.net,
            1.0,
            "log-gamma",
            num_trees=self.num_noise_trees,
            scale=self.noise_scale or 1.0,
            sample_scale=self.noise_scale is None,
        )
        units = {"typical_sigma": (0, problem.units.sigma)}
        parts = self._draw_parts(
            job, problem, HETEROSCEDASTIC, lambda x: Heteroscedastic(x, prior), units
        )
        if self.prior_only:
            parts["others"] = {"precision": self._draw_from_prior(job, prior, problem.net)}
        return HeteroscedasticPosterior(**parts)

    def noise_draws(self, X: Any) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the noise's sd, for a row that is given no weight."""
        posterior: Any = self._fitted
        return posterior.noise_draws(self._read_rows(X))
