"""The preset for the effects of a treatment."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import r2_score

from jaxbart.estimators.causal_inputs import (
    check_overlap,
    check_propensity,
    check_treatment,
    is_binary,
    read_binary,
)
from jaxbart.estimators.causal_model import Arms, design_causal, with_treatment
from jaxbart.estimators.classifier import BARTClassifier
from jaxbart.estimators.composed import MODEL_PARAMETERS, ModelEstimator
from jaxbart.estimators.sampling import check_storage, sample_posterior
from jaxbart.estimators.training import read_training
from jaxbart.families import Bernoulli, Family, Normal
from jaxbart.families.base import as_family
from jaxbart.families.mixtures import central, draw_quantiles
from jaxbart.forest.arguments import check_choice, check_count, check_number
from jaxbart.limits import check_memory
from jaxbart.posterior.posterior import Posterior
from jaxbart.posterior.rows import Rows
from jaxbart.tables.inputs import check_outcome, read_outcome
from jaxbart.tables.subgroups import read_subgroups
from jaxbart.tables.table import Table, read_table
from jaxbart.tables.weights import check_weights
from jaxbart.terms import Trees

# Only a mean is wanted. The run is always the same, so that a checkpoint keeps its propensity.
PROPENSITY_RUN: dict[str, Any] = {"num_chains": 4, "num_warmup": 500, "num_draws": 50, "thin": 10}
PROPENSITY_SETTINGS = (
    "num_trees",
    "max_depth",
    "depth_prior",
    "split_prob",
    "split_decay",
    "proportions",
)


@dataclass(frozen=True)
class Effect:
    """An average effect: its posterior `mean`, central `interval` and `(chain, draw)` draws.

    `quantity` says what the treatment changes: the "mean of y", or such as the "chance of yes".
    """

    mean: float
    interval: tuple[float, float]
    draws: np.ndarray = field(repr=False)
    quantity: str = "mean of y"


@dataclass(kw_only=True, eq=False, repr=False)
class BARTCausal(ModelEstimator):
    __doc__ = f"""Causal forests: `y = baseline(x, p) + (treatment - p) * effect(x) + noise`.

    `p` is the propensity, the chance of treatment given `x`. A binary outcome gets the probit link.
    Effects are causal only if `X` holds every common cause of the treatment and the outcome, and
    nothing that the treatment changed.

    Parameters
    ----------
    outcome : {{"auto", "continuous", "binary"}}
        "auto" is binary if `y` has two values. Effects are then on the chance of the second of
        `classes_`, times their distance if they are numbers.
    num_trees, k
        Of the baseline, as for `BARTRegressor` or the probit `BARTClassifier`.
    num_effect_trees : int
    effect_scale : float, optional
        The prior standard deviation of a row's effect about the constant effect, in the units of
        `y` or of the probit. By default it is sampled.
    sigma_df, sigma_quantile : float
        As for `BARTRegressor`.
    {MODEL_PARAMETERS}

    Attributes
    ----------
    sigma_ : ndarray, shape (chain, draw)
        NaN for a binary outcome.
    classes_ : ndarray
        The two values of a binary outcome, in their declared order or else sorted; otherwise empty.
    split_counts_, inclusion_probabilities_
        Of the effect's forest: they show which features change the effect.
    split_net_, n_features_in_, feature_names_in_
        As for `BARTRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTCausal
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((200, 3))
    >>> z = rng.random(200) < 0.2 + 0.6 * X[:, 0]
    >>> y = 5 * X[:, 0] + 2 * z + rng.normal(0, 0.3, 200)
    >>> model = BARTCausal(num_chains=2, random_state=0).fit(X, y, treatment=z)
    >>> round(model.average_effect(X).mean)
    2
    >>> model.effect_draws(X).shape
    (2, 500, 200)
    """

    _spans_hosts = False
    __metadata_request__fit: ClassVar = {"treatment": True, "propensity": True}
    __metadata_request__predict: ClassVar = {"treatment": True, "propensity": True}
    __metadata_request__score: ClassVar = {"treatment": True, "propensity": True}

    outcome: str = "auto"
    num_effect_trees: int = 100
    effect_scale: float | None = None
    sigma_df: float = 3.0
    sigma_quantile: float = 0.9
    k: float | None = 2.0

    def fit(
        self, X: Any, y: ArrayLike, treatment: ArrayLike, *, propensity: ArrayLike | None = None
    ) -> Self:
        """Sample the posterior. A fit that fails or is interrupted changes nothing.

        Parameters
        ----------
        X : array_like or pandas, Polars or Arrow table, shape (row, feature)
        y : array_like, shape (row,)
        treatment : array_like, shape (row,)
            1 or True for treated rows, and 0 or False for the others.
        propensity : float or array_like of shape (row,), optional
            Such as 0.5 in a trial. By default a probit BART estimates it.

        Returns
        -------
        self
        """
        self._check_settings()
        table, hosts, earlier = read_table(X), self._placement.hosts, self._earlier
        family, z = as_family(self._family(table, y)), check_treatment(treatment, table)
        labels, numbers = read_binary(y, table) if family.has_classes else (y, None)
        data = read_training(family, table, labels, None, {}, "auto", (), hosts, earlier)
        chances = np.zeros(0) if propensity is None else check_propensity(propensity, table)
        study, outcomes = data.study, 2 * data.study.y - 1 if family.has_classes else data.study.y
        check_overlap(study.schema, study.X, z)
        job = self._plan(study.schema, study.X, outcomes, z, chances, weighted=False)

        estimated = None
        if propensity is None:
            # A trial design checks the settings and limits, which must not wait for this fit.
            self._design(family, data, z, np.full(len(z), 0.5))
            estimated = earlier.propensity or self._estimate_propensity(table, z)
            chances = estimated.mean(estimated.rows(table, matrix=study.X))
        design, data = self._design(family, data, z, chances)
        fields = {"propensity": estimated, "classes": data.classes if numbers is None else numbers}
        return self._adopt(sample_posterior(job, design, data, self._previous, **fields))

    def _family(self, table: Table, y: Any) -> Family:
        check_choice("outcome", self.outcome, ("auto", "continuous", "binary"))
        normal = as_family(Normal(None, self.sigma_df, self.sigma_quantile))
        return Bernoulli("probit") if is_binary(read_outcome(y, table), self.outcome) else normal

    def _terms(self, table: Table) -> Any:
        check_count("num_effect_trees", self.num_effect_trees, 1)
        if self.effect_scale is not None:
            check_number("effect_scale", self.effect_scale, 0, np.inf)
        return Trees(), Trees(num_trees=self.num_effect_trees, k=None, scale=self.effect_scale)

    def _design(self, family: Family, data: Any, z: np.ndarray, chances: np.ndarray) -> Any:
        settings = self._terms(data.table), self._tree_settings, self.pool_levels
        design, data = design_causal(
            family, data, z, chances, *settings, self._earlier.net or self.cutpoints
        )
        check_storage(design, self._schedule.num_kept, self._keeps_forests)
        return design, data

    def _estimate_propensity(self, table: Table, z: np.ndarray) -> Posterior:
        names = *PROPENSITY_SETTINGS, "cutpoints", "pool_levels", "device", "shards", "progress"
        settings = PROPENSITY_RUN | {name: getattr(self, name) for name in names}
        with warnings.catch_warnings(action="ignore"):  # The table's own have been given already.
            model = BARTClassifier(link="probit", sparse=False, random_state=0, **settings).fit(
                table, z
            )
        return replace(model.posterior_, state=None, estimator=type(self).__name__)

    def _adopt(self, posterior: Posterior) -> Self:
        super()._adopt(posterior)
        self._reading = self._reading._replace(propensity=posterior.propensity)
        if posterior.classes is None:
            self.classes_ = np.zeros(0)
        else:
            self.sigma_ = np.full(posterior.shape, np.nan)
        return self

    @property
    def subject_(self) -> Posterior:
        """The effect; for a binary outcome, on the probit scale."""
        return self._arms.effect

    @property
    def _arms(self) -> Arms:
        return Arms(self.posterior_)

    def predict_propensity(self, X: Any) -> np.ndarray:
        """Give each row's estimated chance of treatment. Near 0 or 1, its effect is a guess."""
        table = read_table(X)
        return self._chances(table, self.posterior_.read(table), None)

    def _chances(self, table: Table, matrix: np.ndarray, propensity: Any) -> np.ndarray:
        if propensity is not None:
            return check_propensity(propensity, table)
        if not (estimated := self.posterior_.propensity):
            raise ValueError("The model was fitted with a propensity. Pass one here too.")
        return estimated.mean(estimated.rows(table, matrix=matrix))

    def _treated(self, X: Any, treatment: Any, propensity: Any) -> Rows:
        posterior, table = self.posterior_, read_table(X)
        matrix, z = posterior.read(table), check_treatment(treatment, table)
        chances = self._chances(table, matrix, propensity)
        return posterior.rows(table, matrix=with_treatment(matrix, z, chances))

    def _subjects(self, X: Any, propensity: Any) -> Rows:
        """Only an effect on a binary outcome depends on the baseline, and so on the propensity."""
        if self.posterior_.num_classes or propensity is not None:
            return self._treated(X, 0, propensity)
        return self._bare_rows(X)

    def effect_draws(self, X: Any, *, propensity: ArrayLike | None = None) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the effect on the mean outcome at each row.

        If `fit` was given a `propensity`, effects on a binary outcome need one too.
        """
        posterior, rows = self.posterior_, self._subjects(X, propensity)
        posterior.check_room(1, rows.bins.num_rows)
        return posterior.by_chain(self._arms.summarise(rows, (posterior.count,), lambda x: x))

    def predict_effect(self, X: Any, *, propensity: ArrayLike | None = None) -> np.ndarray:
        """Give the `(row,)` posterior mean of `effect_draws`."""
        return self._arms.mean_effect(self._subjects(X, propensity))

    def effect_interval(
        self, X: Any, level: float = 0.9, *, propensity: ArrayLike | None = None
    ) -> np.ndarray:
        """Give `(row, 2)` central intervals of `effect_draws`."""
        check_number("level", level, 0, 1)
        rows, shares = self._subjects(X, propensity), central(level)
        return self._arms.summarise(rows, (2,), lambda x: draw_quantiles(x, shares)).T

    def average_effect(
        self, X: Any, level: float = 0.9, *, propensity: ArrayLike | None = None
    ) -> Effect:
        """Give the effect averaged over the rows of `X`; pass the treated ones for their own."""
        subjects = self._subjects(X, propensity)
        return self._averages(subjects, np.zeros(subjects.bins.num_rows, int), level)[0]

    def subgroup_effects(
        self, X: Any, by: Any, level: float = 0.9, *, propensity: ArrayLike | None = None
    ) -> dict[Any, Effect]:
        """Give the average effect in each subgroup, by its label and in the labels' order.

        `by` is a column of `X`, or a label for each row. Missing labels make the subgroup None.
        """
        table = read_table(X)
        subjects, (labels, index) = self._subjects(table, propensity), read_subgroups(table, by)
        return dict(zip(labels, self._averages(subjects, index, level), strict=True))

    def _averages(self, subjects: Rows, index: np.ndarray, level: float) -> list[Effect]:
        """Average the effects over the rows with each `index`."""
        check_number("level", level, 0, 1)
        sizes = np.bincount(index)
        num_bytes = 8 * self.sigma_.size * len(sizes) * (len(index) // 1024 + 2)
        check_memory(num_bytes, f"Averaging over {len(sizes):,} subgroups", "Make fewer.")
        shares = sparse.csr_array((1 / sizes[index], (np.arange(len(index)), index)))
        averages = self._arms.average_effects(subjects, shares)
        ends = draw_quantiles(averages.reshape(-1, len(sizes)), central(level)).T.tolist()
        return [
            Effect(float(draws.mean()), (low, high), draws, self._arms.quantity)
            for draws, (low, high) in zip(np.moveaxis(averages, -1, 0), ends, strict=True)
        ]

    def predict(
        self, X: Any, treatment: ArrayLike, *, propensity: ArrayLike | None = None
    ) -> np.ndarray:
        """Give the `(row,)` posterior mean outcome under `treatment`, by row or one for all."""
        return self._arms.to_outcome(self.posterior_.mean(self._treated(X, treatment, propensity)))

    def score(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike | None = None,
        *,
        propensity: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Give the R² of `predict`, in which `sample_weight` weighs the rows.

        Two labels count as 0 and 1. This judges the predicted outcomes, and not the effects.
        """
        table = read_table(X)
        rows, arms = self._treated(table, treatment, propensity), self._arms
        y = (
            arms.posterior.read_outcome(y, table, rows)
            if arms.has_labels
            else check_outcome(y, table)
        )
        means = arms.to_outcome(arms.posterior.mean(rows))
        return float(r2_score(y, means, sample_weight=check_weights(sample_weight, table)))

    def predict_draws(
        self, X: Any, treatment: ArrayLike, *, propensity: ArrayLike | None = None
    ) -> np.ndarray:
        """Give `(chain, draw, row)` draws of what `predict` averages."""
        return self._arms.to_outcome(
            self.posterior_.mean_draws(self._treated(X, treatment, propensity))
        )

    def log_likelihood(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike | None = None,
        *,
        propensity: ArrayLike | None = None,
    ) -> np.ndarray:
        """Give the `(chain, draw, row)` log-likelihood of each outcome; arguments as for `fit`."""
        posterior, table = self.posterior_, read_table(X)
        rows = self._treated(table, treatment, propensity)
        return posterior.log_densities(rows, posterior.read_outcome(y, table, rows))
