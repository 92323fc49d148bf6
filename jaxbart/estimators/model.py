"""The estimator for any family and terms. The others are presets of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from jaxbart.estimators.composed import MODEL_PARAMETERS
from jaxbart.estimators.outcomes import OutcomeEstimator
from jaxbart.families.base import BY_NAME, Family, as_family
from jaxbart.posterior import effects
from jaxbart.posterior.rows import NEUTRAL
from jaxbart.tables.table import Table


@dataclass(kw_only=True, eq=False, repr=False)
class BARTModel(OutcomeEstimator):
    __doc__ = f"""Any family of outcomes, whose predictors are sums of trees, lines and groups.

    Parameters
    ----------
    family : str or Family
        A name such as "bernoulli" or "gamma", or an object such as `families.Quantile(0.9)`.
    terms : list of terms, or dict of such lists by predictor, optional
        A list is for the first predictor, or for each class or column of y. By default it is one
        `terms.Trees()`. A predictor that is left out is a constant.
    weight_type : {{"auto", "precision", "repeats", "survey"}}
        As for `BARTRegressor` if the family has a sigma, and otherwise as for `BARTClassifier`.
    num_trees, k
        These and the other priors of trees are the defaults of each `terms.Trees`.
    {MODEL_PARAMETERS}

    Attributes
    ----------
    sigma_, dispersion_, ... : ndarray, shape (chain, draw)
        Draws of each parameter of the family.
    classes_ : ndarray, shape (class,)
        Where y has classes.
    split_net_, n_features_in_, feature_names_in_
        As for `BARTRegressor`.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from jaxbart import BARTModel, terms
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({{"shop": rng.integers(10, size=200), "price": rng.random(200)}})
    >>> sold = rng.poisson(np.exp(3 + rng.normal(size=10)[X["shop"]] - 2 * X["price"]))
    >>> model = BARTModel("poisson", [terms.Linear(["price"]), terms.Groups("shop")])
    >>> float(model.fit(X, sold).coefficients_["price"].mean().round())
    -2.0
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(NEUTRAL, True)
    __metadata_request__predict: ClassVar = dict.fromkeys(NEUTRAL, True)
    __metadata_request__score: ClassVar = dict.fromkeys(NEUTRAL, True)

    family: Any = field(default="normal", kw_only=False)
    terms: Any = field(default=None, kw_only=False)
    weight_type: str = "auto"

    def _family(self, table: Table, y: Any) -> Family:
        return self.family

    def _terms(self, table: Table) -> Any:
        return self.terms

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Sample the posterior. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array_like or pandas, Polars or Arrow table, shape (row, feature)
        y : array_like, shape (row,)
            A multivariate normal takes a table or an array of shape `(row, outcome)`.
        sample_weight : array_like, shape (row,), optional
            As `weight_type` says. Zero drops a row.
        offset : array_like, shape (row,), optional
            A known part of the first predictor, on the link's scale. It has a column for each
            class of a categorical family, or for each column of y.
        exposure, trials : array_like, shape (row,), optional
            Of counts, and of a binomial. Predictions need each of the last three that the fit had.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, offset=offset, exposure=exposure, trials=trials)

    @available_if(lambda self: as_family(self.family).has_classes)
    def predict_proba(self, X: Any, **by_row: Any) -> np.ndarray:
        """Give the `(row, class)` posterior mean probabilities, in the order of `classes_`."""
        return self._predict_proba(X, **by_row)

    @property
    def coefficients_(self) -> dict[str, np.ndarray]:
        """By column, `(chain, draw)` draws of its slope, with the mean of any slopes by group.

        A predictor with no forest has an "(intercept)" too. The names in a predictor other than
        the first begin with its own, as in "scale:price".
        """
        return effects.coefficients(self.posterior_)

    def _by_group(self, function: Callable[..., np.ndarray]) -> dict[str, np.ndarray]:
        terms = effects.group_terms(self.posterior_)
        return {name: function(self._posterior, term) for name, term in terms.items()}

    @property
    def groups_(self) -> dict[str, np.ndarray]:
        """By column, the `(group,)` levels that have effects of their own."""
        return self._by_group(effects.group_labels)

    @property
    def group_effects_(self) -> dict[str, np.ndarray]:
        """By column, `(chain, draw, group, 1 + slope)` departures from a typical group."""
        return self._by_group(effects.group_effects)

    @property
    def group_covariance_(self) -> dict[str, np.ndarray]:
        """By column, the `(chain, draw, 1 + slope, 1 + slope)` covariance of those departures."""
        return self._by_group(effects.group_covariance)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        family = BY_NAME.get(self.family) if isinstance(self.family, str) else self.family
        if getattr(family, "predicts_labels", False):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.required = True
        return tags
