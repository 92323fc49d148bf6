"""The preset for regression whose noise depends on the features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbart.estimators.regressor import BARTRegressor
from jaxbart.forest.arguments import check_count, check_number
from jaxbart.tables.table import Table
from jaxbart.terms import Trees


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

    def _terms(self, table: Table) -> Any:
        check_count("num_noise_trees", self.num_noise_trees, 1)
        if self.noise_scale is not None:
            check_number("noise_scale", self.noise_scale, 1e-6, 20)
        scale = self.noise_scale and self.noise_scale / 2  # The predictor is the log of the sd.
        return {
            "mean": self._trees(),
            "scale": Trees(num_trees=self.num_noise_trees, k=None, scale=scale),
        }

    def noise_draws(self, X: Any) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the noise's sd, for a row that is given no weight."""
        posterior = self.posterior_
        return (
            np.exp(posterior.link_draws(self._bare_rows(X), "scale"))
            * posterior.weighting.usual_noise
        )
