"""The preset for counts."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from jaxbart.estimators.composed import MODEL_PARAMETERS
from jaxbart.estimators.outcomes import OutcomeEstimator
from jaxbart.families import Family, NegativeBinomial, Poisson
from jaxbart.families.counts import MAX_SCALE
from jaxbart.forest.arguments import check_choice
from jaxbart.posterior.posterior import Posterior
from jaxbart.tables.table import Table
from jaxbart.terms import Trees

FAMILIES = {"negative-binomial": NegativeBinomial, "poisson": Poisson}


@dataclass(kw_only=True, eq=False, repr=False)
class BARTCounts(RegressorMixin, OutcomeEstimator):
    __doc__ = f"""Regression for counts with mean `exposure * exp(offset + f(x))`.

    Parameters
    ----------
    family : {{"negative-binomial", "poisson"}}
        The variance is `mean + mean**2 / dispersion`, with the dispersion sampled; or the mean.
    num_trees : int
    k : float, optional
        The prior standard deviation of `f` is the range of the observed log rates over `2 k`.
        By default `k` is sampled.
    max_scale : float or None
        A sampled `k` raises that standard deviation no higher than this, or than `k=2` does.
        Beyond it, the few draws in which two large leaves overlap would dominate the mean rate.
    offset : float, optional
        The prior mean of the log rate; by default the log of all counts over all exposure.
    {MODEL_PARAMETERS}

    Attributes
    ----------
    dispersion_ : ndarray, shape (chain, draw)
        Infinite for the Poisson.
    offset_, split_net_, n_features_in_, feature_names_in_
        As for `BARTRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTCounts
    >>> rng = np.random.default_rng(0)
    >>> X, years = rng.random((200, 3)), rng.uniform(1, 50, 200)
    >>> claims = rng.poisson(years * np.where(X[:, 0] > 0.5, 3, 1))
    >>> model = BARTCounts(num_chains=2, random_state=0).fit(X, claims, exposure=years)
    >>> model.predict([[0.9, 0.5, 0.5]], exposure=1).round()
    array([3.])
    """

    __metadata_request__fit: ClassVar = {"exposure": True}
    __metadata_request__predict: ClassVar = {"exposure": True}
    __metadata_request__score: ClassVar = {"exposure": True}

    family: str = "negative-binomial"
    sparse: bool | str = False
    max_scale: float | None = MAX_SCALE
    offset: float | None = None

    score = OutcomeEstimator.score  # scikit-learn's own takes no arguments by row.

    def fit(self, X: Any, y: ArrayLike, *, exposure: ArrayLike | None = None) -> Self:
        """Sample the posterior. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array_like or pandas, Polars or Arrow table, shape (row, feature)
        y : array_like, shape (row,)
            Whole numbers from 0 to 10**9.
        exposure : array_like, shape (row,), optional
            Such as time or area; not its log. Predictions then need one too. Zero drops a row.

        Returns
        -------
        self
        """
        return self._fit(X, y, exposure=exposure)

    def _family(self, table: Table, y: Any) -> Family:
        check_choice("family", self.family, list(FAMILIES))
        return FAMILIES[self.family](self.offset)

    def _terms(self, table: Table) -> Any:
        return Trees(max_scale=self.max_scale)

    def _adopt(self, posterior: Posterior) -> Self:
        super()._adopt(posterior)
        self.dispersion_ = posterior.parameters.get(
            "dispersion", np.full(posterior.shape, np.inf)
        ).copy()
        self.offset_ = posterior.calibration.first.centre
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
