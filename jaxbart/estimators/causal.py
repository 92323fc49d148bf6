"""The estimator for the effects of a treatment."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import r2_score

from jaxbart.chains.draws import ForestDraws
from jaxbart.estimators.base import SHARED_PARAMETERS, ForestEstimator
from jaxbart.estimators.calibration import (
    check_noise_settings,
    noise_prior,
    sample_noise_prior,
    study_features,
    within_groups,
)
from jaxbart.estimators.causal_inputs import (
    Outcome,
    as_signs,
    check_overlap,
    check_propensity,
    check_treatment,
)
from jaxbart.estimators.causal_posterior import CausalPosterior, Subjects, code, with_propensity
from jaxbart.estimators.classifier import PROBIT_REACH
from jaxbart.estimators.jobs import Job
from jaxbart.estimators.posterior import central_quantiles
from jaxbart.estimators.propensity import SCHEDULE, Propensity
from jaxbart.forest.arguments import check_choice, check_count, check_number
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.splitnet import SplitNet, place_cutpoints
from jaxbart.limits import check_memory, check_stored_trees
from jaxbart.models.causal import CAUSAL, Causal
from jaxbart.models.regression import Regression
from jaxbart.tables.inputs import check_outcome
from jaxbart.tables.schema import Schema
from jaxbart.tables.subgroups import read_subgroups
from jaxbart.tables.table import read_table
from jaxbart.tables.weights import check_weights

USUAL_EFFECT_SCALE = 0.25  # In standard deviations of the outcome, or on the probit scale.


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
class BARTCausal(ForestEstimator[CausalPosterior]):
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
    {SHARED_PARAMETERS}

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
        table = read_table(X)
        outcome = Outcome.read(y, table, self.outcome, self._earlier.classes)
        z, ones = check_treatment(treatment, table), np.ones(table.num_rows)
        chances = np.zeros(0) if propensity is None else check_propensity(propensity, table)
        schema, X = Schema.learn(table, slice(None), earlier=self._earlier.schema)
        check_overlap(schema, X, z)
        job = self._plan(schema, X, outcome.values, z, chances, weighted=False)

        in_arms = within_groups(z.astype(int), ones[None], outcome.target, ones)[0]
        guess, by_outcome = study_features(X, schema, in_arms, ones)
        by_treatment = study_features(X, schema, z, ones)[1] if by_outcome else {}
        orders = {j: np.array([by_outcome[j], by_treatment[j]]) for j in by_outcome}
        net, estimated = SplitNet.from_data(X, self.cutpoints, orders), None
        if propensity is None:
            # Making the priors checks their settings and limits, which must not wait for this fit.
            self._priors(schema, with_propensity(net, np.array([0.5])), outcome)
            estimated, chances = self._estimate_propensity(job, schema, net, X, z)
        cuts = place_cutpoints(chances, "auto")
        full_net = with_propensity(net, cuts)
        prior, effect_prior = self._priors(schema, full_net, outcome)
        guess = 1.0 if outcome.is_binary else guess
        noise = noise_prior(guess, self.sigma_df, self.sigma_quantile, outcome.is_binary)

        if self.prior_only:
            shape, run = (self.num_chains, self.num_draws), None
            constants = job.generator.normal(0, outcome.sd, shape)
            forests = _add_constants(self._draw_from_prior(job, effect_prior, full_net), constants)
            others = {"baseline": self._draw_from_prior(job, prior, full_net)}
            sigma = np.sqrt(sample_noise_prior(job.generator, noise, shape)) * outcome.units.sigma
        else:
            bins = job.bin(full_net, np.column_stack([X, chances]))
            coding = bins.pad_on_host(code(z, chances), 1)
            offset = None if outcome.probit_offset is None else np.float32(outcome.probit_offset)
            numbers: Any = coding, np.float32(outcome.sd), offset
            model = Causal(
                Regression.padded(bins, outcome.target, ones, prior, noise), effect_prior, *numbers
            )
            encode = self._encoder(schema, net)
            done = job.sample(CAUSAL, model, np.arange(len(z)), encode, outcome.of_traces())
            forests, run, others = done.forests, done.run, done.others
            sigma = np.empty(run.shape) if outcome.is_binary else run.trace("sigma")
        if outcome.is_binary:
            sigma[:] = np.nan
        of_outcome = *outcome.offset_and_spread, outcome.probit_offset, outcome.classes
        fields = sigma, *of_outcome, cuts, estimated
        return self._adopt(CausalPosterior(schema, net, forests, *fields, state=run, others=others))

    def _estimate_propensity(
        self, job: Job, schema: Schema, net: SplitNet, X: np.ndarray, z: np.ndarray
    ) -> tuple[Propensity, np.ndarray]:
        dense = {"sparse": False, "concentration": None, "concentration_decay": 1.0}
        prior = self._forest_prior(
            schema, net, PROBIT_REACH, "gaussian", sample_scale=True, **dense
        )
        check_stored_trees(SCHEDULE.num_kept * int(self.num_trees))
        bins = job.bin(net, X)
        estimated = Propensity.fit(bins, prior, z, job.placement, self.progress)
        return estimated, estimated.predict(bins, self.device)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("outcome", self.outcome, ("auto", "continuous", "binary"))
        check_count("num_effect_trees", self.num_effect_trees, 1)
        self._check_storage(int(self.num_trees) + int(self.num_effect_trees))
        check_noise_settings(self.sigma_df, self.sigma_quantile)
        if self.effect_scale is not None:
            check_number("effect_scale", self.effect_scale, 0, np.inf)

    def _priors(
        self, schema: Schema, net: SplitNet, outcome: Outcome
    ) -> tuple[ForestPrior, ForestPrior]:
        """Make the baseline's prior and the effect's, which never splits on the propensity."""
        shares = schema.in_order("proportions", self.proportions, complete=True)
        shares = None if shares is None else np.append(shares, np.mean(shares))
        reach, sd = PROBIT_REACH if outcome.is_binary else 1 / 2, outcome.sd
        spread = outcome.units.spread
        effect = {
            "num_trees": self.num_effect_trees,
            "scale": self.effect_scale / spread if self.effect_scale else USUAL_EFFECT_SCALE * sd,
            "sample_scale": self.effect_scale is None,
        }
        features_only = net.without_cuts([len(schema.features)])
        return (
            self._forest_prior(schema, net, reach, "gaussian", proportions=shares),
            self._forest_prior(schema, features_only, sd, "gaussian", proportions=shares, **effect),
        )

    def _adopt(self, posterior: CausalPosterior) -> Self:
        self.sigma_, self.classes_ = posterior.sigma.copy(), posterior.classes.copy()
        return super()._adopt(posterior)

    def predict_propensity(self, X: Any) -> np.ndarray:
        """Give each row's estimated chance of treatment. Near 0 or 1, its effect is a guess."""
        return self._subjects(X, None, needs_baseline=True).propensity

    def _subjects(
        self, X: Any, propensity: ArrayLike | None, needs_baseline: bool = False
    ) -> Subjects:
        posterior, table = self._fitted, read_table(X)
        matrix = self._read_rows(table)
        if propensity is not None:
            chances = check_propensity(propensity, table)
        elif not (needs_baseline or posterior.is_binary):
            chances = np.zeros(len(matrix))  # The effect's forest never reads it.
        elif posterior.propensity:
            chances = posterior.propensity.predict(posterior.net.bin(matrix), self.device)
        else:
            raise ValueError("The model was fitted with a propensity. Pass one here too.")
        return posterior.subjects(matrix, chances)

    def effect_draws(self, X: Any, *, propensity: ArrayLike | None = None) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the effect on the mean outcome at each row.

        If `fit` was given a `propensity`, effects on a binary outcome need one too.
        """
        return self._fitted.effect_draws(self._subjects(X, propensity))

    def predict_effect(self, X: Any, *, propensity: ArrayLike | None = None) -> np.ndarray:
        """Give the `(row,)` posterior mean of `effect_draws`."""
        return self._fitted.effect_mean(self._subjects(X, propensity))

    def effect_interval(
        self, X: Any, level: float = 0.9, *, propensity: ArrayLike | None = None
    ) -> np.ndarray:
        """Give `(row, 2)` central intervals of `effect_draws`."""
        check_number("level", level, 0, 1)
        return self._fitted.effect_interval(self._subjects(X, propensity), level)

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

    def _averages(self, subjects: Subjects, index: np.ndarray, level: float) -> list[Effect]:
        """Average the effects over the rows with each `index`."""
        check_number("level", level, 0, 1)
        sizes = np.bincount(index)
        num_bytes = 8 * self.sigma_.size * len(sizes) * (len(index) // 1024 + 2)
        check_memory(num_bytes, f"Averaging over {len(sizes):,} subgroups", "Make fewer.")
        shares = sparse.csr_array((1 / sizes[index], (np.arange(len(index)), index)))
        averages = self._posterior.average_effects(subjects, shares)
        ends = central_quantiles(averages.reshape(-1, len(sizes)), level).T.tolist()
        return [
            Effect(float(draws.mean()), (low, high), draws, self._posterior.quantity)
            for draws, (low, high) in zip(np.moveaxis(averages, -1, 0), ends, strict=True)
        ]

    def predict(
        self, X: Any, treatment: ArrayLike, *, propensity: ArrayLike | None = None
    ) -> np.ndarray:
        """Give the `(row,)` posterior mean outcome under `treatment`, by row or one for all."""
        return self._fitted.outcome_mean(*self._treated(X, treatment, propensity))

    def _treated(self, X: Any, treatment: Any, propensity: Any) -> tuple[Subjects, np.ndarray]:
        table = read_table(X)
        subjects = self._subjects(table, propensity, needs_baseline=True)
        return subjects, check_treatment(treatment, table)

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
        posterior, table = self._fitted, read_table(X)
        is_labels, classes = posterior.has_labels, posterior.classes
        y = 1.0 * (as_signs(y, table, classes) > 0) if is_labels else check_outcome(y, table)
        means = posterior.outcome_mean(*self._treated(table, treatment, propensity))
        return float(r2_score(y, means, sample_weight=check_weights(sample_weight, table)))

    def predict_draws(
        self, X: Any, treatment: ArrayLike, *, propensity: ArrayLike | None = None
    ) -> np.ndarray:
        """Give `(chain, draw, row)` draws of what `predict` averages."""
        return self._fitted.outcome_draws(*self._treated(X, treatment, propensity))

    def _f(self, X: Any) -> np.ndarray:
        return np.asarray(self.to_jax(draws=True)(self.encode(X)), float)

    def log_likelihood(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike | None = None,
        *,
        propensity: ArrayLike | None = None,
    ) -> np.ndarray:
        """Give the `(chain, draw, row)` log-likelihood of each outcome; arguments as for `fit`."""
        classes, table = self._fitted.classes, read_table(X)
        y = as_signs(y, table, classes) if len(classes) else check_outcome(y, table)
        return self._posterior.log_likelihood(*self._treated(table, treatment, propensity), y)


def _add_constants(forests: ForestDraws, constants: np.ndarray) -> ForestDraws:
    shifts = np.repeat(constants / forests.num_trees, forests.num_trees + forests.num_splits)
    return replace(forests, value=forests.value + np.float32(shifts))
