"""The preset for regression."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from jaxbart.estimators.composed import MODEL_PARAMETERS
from jaxbart.estimators.outcomes import OutcomeEstimator
from jaxbart.families import Family, Normal
from jaxbart.posterior.posterior import Posterior
from jaxbart.tables.table import Table
from jaxbart.terms import Trees


@dataclass(kw_only=True, eq=False, repr=False)
class BARTRegressor(RegressorMixin, OutcomeEstimator):
    __doc__ = f"""Bayesian additive regression trees: `y = offset + f(x) + noise`.

    Parameters
    ----------
    num_trees : int
        With 1, the model is Bayesian CART.
    k : float, optional
        The prior standard deviation of `f` is the range of `y` over `2 k`. By default `k` is
        sampled. `k=2, sparse=False, cutpoints="grid"` is the prior of the 2010 paper, which also
        takes the midrange of `y` for `offset`.
    leaves : {{"gaussian", "laplace", "truncated"}}
        The prior of a leaf. The last is a normal, cut off at plus and minus `leaf_bound`.
    leaf_bound : float, optional
        In the units of `y`; by default two prior standard deviations of a leaf.
    offset : float, optional
        The prior mean of `y`; by default its weighted mean.
    sigma : float, optional
        Fixes the noise standard deviation of a row with weight 1, in the units of `y`.
    sigma_df, sigma_quantile : float
        The prior on the noise has `sigma_df` degrees of freedom, and puts `sigma_quantile` of
        its mass below the residual standard deviation of a linear fit.
    sigma_bounds : (float, float), optional
        Cuts off the prior on the noise standard deviation, in the units of `y`.
    weight_type : {{"auto", "precision", "repeats", "survey"}}
        What `sample_weight` means. A precision divides a row's noise variance, repeats count equal
        rows, and survey weights count rows after scaling to their effective sample size. "auto"
        takes precisions, and gives a new row with no weight the mean training weight, not 1.
    {MODEL_PARAMETERS}

    Attributes
    ----------
    sigma_ : ndarray, shape (chain, draw)
        Draws of the noise standard deviation; where weights are precisions, at weight 1.
    offset_ : float
    split_net_ : SplitNet
    n_features_in_ : int
    feature_names_in_ : ndarray, shape (feature,)
        Only after a fit on a table.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((200, 3))
    >>> y = 5.0 * (X[:, 0] > 0.5) + rng.normal(0, 0.1, 200)
    >>> model = BARTRegressor(num_draws=100, random_state=0).fit(X, y)
    >>> model.predict([[0.9, 0.5, 0.5]]).round()
    array([5.])
    >>> model.predict_draws(X).shape
    (8, 100, 200)
    """

    __metadata_request__fit: ClassVar = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}
    __metadata_request__score: ClassVar = {"offset": True}

    leaves: str = "gaussian"
    leaf_bound: float | None = None
    offset: float | None = None
    sigma: float | None = None
    sigma_df: float = 3.0
    sigma_quantile: float = 0.9
    sigma_bounds: ArrayLike | None = None
    weight_type: str = "auto"

    score = OutcomeEstimator.score  # scikit-learn's own takes no arguments by row.

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Sample the posterior. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array_like or pandas, Polars or Arrow table, shape (row, feature)
            Numbers, booleans, text, categories and dates, any of which may be missing.
        y : array_like, shape (row,)
        sample_weight : array_like, shape (row,), optional
            As `weight_type` says; by default row `i` has noise variance
            `sigma**2 / sample_weight[i]`. Zero drops a row.
        offset : array_like, shape (row,), optional
            A known term in the mean of each row. Predictions then need one too.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, offset=offset)

    def _family(self, table: Table, y: Any) -> Family:
        return Normal(
            self.sigma, self.sigma_df, self.sigma_quantile, self.sigma_bounds, self.offset
        )

    def _trees(self, columns: Any = None) -> Trees:
        """Name the kind of leaf only if it is not the usual one, which a family may replace."""
        is_usual = isinstance(self.leaves, str) and self.leaves == "gaussian"
        return Trees(
            columns, leaf_bound=self.leaf_bound, **{} if is_usual else {"leaves": self.leaves}
        )

    def _terms(self, table: Table) -> Any:
        return self._trees()

    def _adopt(self, posterior: Posterior) -> Self:
        first = posterior.calibration.first
        self.offset_ = first.shift + first.unit * first.centre
        return super()._adopt(posterior)
