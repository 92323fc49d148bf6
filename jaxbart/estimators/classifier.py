"""The preset for classification."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from jaxbart.estimators.composed import MODEL_PARAMETERS
from jaxbart.estimators.outcomes import OutcomeEstimator
from jaxbart.estimators.training import Training, warn_of_order
from jaxbart.families import Bernoulli, Categorical, Family
from jaxbart.families.classes import has_few_repeats
from jaxbart.forest.arguments import check_choice
from jaxbart.posterior.posterior import Posterior
from jaxbart.tables.table import Table


@dataclass(kw_only=True, eq=False, repr=False)
class BARTClassifier(ClassifierMixin, OutcomeEstimator):
    __doc__ = f"""Bayesian additive regression trees for two classes or more.

    Parameters
    ----------
    link : {{"auto", "probit", "logit"}}
        Probit takes two classes. "auto" chooses it unless the weights are fractions or large.
    num_trees : int
        The trees behind the odds of two classes. Under logit, each class has half as many.
    k : float, optional
        The prior standard deviation is `3 / k` for the probit, and `5 / k` for the log odds of two
        classes. By default `k` is sampled.
    offset : float or array_like of shape (class,), optional
        The prior mean of the second class's probit or log odds, or under logit of each class's
        log probability. By default it matches the shares of the classes.
    weight_type : {{"auto", "repeats", "survey"}}
        Whether `sample_weight` counts equal rows, or does so after scaling to its effective sample
        size. "auto" takes whole numbers for repeats, and others for survey weights.
    {MODEL_PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray, shape (class,)
        The labels, which order all probabilities: in their declared order, or else sorted.
    link_ : str
    offset_ : float or ndarray
        A number for two classes, and otherwise one per class.
    split_net_, n_features_in_, feature_names_in_
        As for `BARTRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTClassifier
    >>> X = np.random.default_rng(0).random((200, 3))
    >>> y = np.where(X[:, 0] > 0.5, "high", "low")
    >>> model = BARTClassifier(num_draws=100, random_state=0).fit(X, y)
    >>> model.predict([[0.9, 0.5, 0.5]]).tolist()
    ['high']
    >>> model.predict_interval(X).shape
    (200, 2, 2)
    """

    _usual_warmup = 2000  # A label says little, so the scale and the trees settle slowly.
    _by_class = True

    link: str = "auto"
    offset: Any = None
    weight_type: str = "auto"
    thin: int = 3

    score = OutcomeEstimator.score  # scikit-learn's own takes no arguments by row.

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Sample the posterior. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array_like or pandas, Polars or Arrow table, shape (row, feature)
        y : array_like, shape (row,)
            Text, whole numbers or booleans.
        sample_weight : array_like, shape (row,), optional
            As `weight_type` says. Zero drops a row.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight)

    def _family(self, table: Table, y: Any) -> Family:
        check_choice("link", self.link, ("auto", "probit", "logit"))
        return Categorical(self.offset)

    def _family_of(self, family: Family, data: Training) -> Family:
        warn_of_order(np.asarray(data.classes))
        if (count := data.study.num_classes) > 2 and self.link == "probit":
            raise ValueError(
                f'link="probit" takes two classes, but y has {count} classes. Use link="logit".'
            )
        if count > 2:
            return family
        if np.ndim(self.offset):
            raise ValueError(f"offset must be one number for two classes; got {self.offset!r}.")
        usual = "probit" if has_few_repeats(data.study) else "logit"
        return Bernoulli(usual if self.link == "auto" else self.link, self.offset)

    def _terms(self, table: Table) -> Any:
        return None

    def _adopt(self, posterior: Posterior) -> Self:
        self.link_ = getattr(posterior.family, "link", "logit")
        self.offset_ = posterior.calibration.first.centre
        return super()._adopt(posterior)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the `(row, class)` posterior mean probabilities, in the order of `classes_`."""
        return self._predict_proba(X)
