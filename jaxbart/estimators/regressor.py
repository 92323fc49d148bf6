"""The scikit-learn estimator for regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from jaxbart.estimators.base import SHARED_PARAMETERS, ForestEstimator, Loss
from jaxbart.estimators.calibration import (
    LEAST_SIGMA,
    Units,
    check_noise_settings,
    noise_prior,
    sample_noise_prior,
    study_features,
)
from jaxbart.estimators.jobs import Job
from jaxbart.estimators.recording import Encoder
from jaxbart.estimators.regression_posterior import RegressionPosterior, Rows
from jaxbart.forest.arguments import check_choice, check_number
from jaxbart.forest.prior import ADDITIVE_LEAVES, ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.models import regression
from jaxbart.models.gibbs import Gibbs
from jaxbart.tables.inputs import check_by_row, check_outcome, check_seed, check_vector
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table, read_table
from jaxbart.tables.weights import Weighting, check_weights, rows_with_weight, weigh

HOT_GUESSES = 4  # Warm-up cools from the sd of y, or from this many guesses at sigma.


class Problem(NamedTuple):
    """The checked data, in the sampler's units, the forest's prior, and a guess at sigma.

    Where a row stands for other than one observation, `counts` holds how many.
    """

    schema: Schema
    net: SplitNet
    prior: ForestPrior
    guess: float
    units: Units
    X: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    grouping: list[int]
    has_row_offset: bool
    weighting: Weighting
    counts: np.ndarray | None


@dataclass(kw_only=True, eq=False, repr=False)
class BARTRegressor(RegressorMixin, ForestEstimator[RegressionPosterior]):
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
    {SHARED_PARAMETERS}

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

    _spans_hosts = True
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
        self._check_settings()
        hosts = self._placement.hosts
        with hosts.together():
            table = read_table(X)
            y = check_outcome(y, table)
            rows, weights = rows_with_weight(sample_weight, table)
            if offset is not None:
                y = y - check_vector("offset", offset, table)
        grouping = self._grouping(table)
        weighting = Weighting.learn(self.weight_type, weights, True, hosts)
        y, weights = y[rows], weighting.in_fit(weights)
        counts = weights if weighting.counts_rows and hosts.max(np.any(weights != 1)) else None
        schema, X = Schema.learn(table, rows, grouping[:1], hosts, self._earlier.schema)
        by_row = [y, weights] if counts is None else [y, weights, counts]
        job = self._plan(schema, X, *by_row, weighted=sample_weight is not None)
        units = Units.create(y, weights, self.offset, self.sigma, hosts)
        units = units if counts is None else replace(units, weight=1.0)
        target, weights = (y - units.offset) / units.spread, weights / units.weight

        count = None if counts is None else hosts.sum(counts.sum())
        guess, categories = study_features(X, schema, target, weights, count, hosts)
        net = SplitNet.from_data(X, self.cutpoints, categories, hosts).without_cuts(grouping[:1])
        bound = None if self.leaf_bound is None else self.leaf_bound / units.spread
        prior = self._forest_prior(schema, net, 1 / 2, self.leaves, leaf_bound=bound)
        data = X, target, weights, grouping, any(hosts.gather(offset is not None))
        problem = Problem(schema, net, prior, guess, units, *data, weighting, counts)
        return self._adopt(self._sample(job, problem))

    def _grouping(self, table: Table) -> list[int]:
        """List the column of groups, if any, which the trees do not see; then those with slopes."""
        return []

    def _sample(self, job: Job, problem: Problem) -> RegressionPosterior:
        parts = self._draw_parts(job, problem, regression.REGRESSION, lambda model: model, {})
        return RegressionPosterior(**parts)

    def _draw_parts(
        self,
        job: Job,
        problem: Problem,
        gibbs: Gibbs,
        extend: Callable[[regression.Regression], Any],
        more_units: dict[str, Any],
        encode: Encoder | None = None,
    ) -> dict[str, Any]:
        """Give the fields of a `RegressionPosterior`, under the model that `extend` makes."""
        schema, net, prior, guess, units, X, target, weights, _, has_row_offset, *_ = problem
        noise = self._noise_prior(guess, units)
        parts: dict[str, Any] = {"schema": schema, "net": net, "has_row_offset": has_row_offset}
        parts["weighting"], counts = problem.weighting, problem.counts
        if self.prior_only:
            parts["forests"] = self._draw_from_prior(job, prior, net)
            shape = self.num_chains, self.num_draws
            sigma = np.sqrt(sample_noise_prior(job.generator, noise, shape)) * units.sigma
        else:
            bins, hosts = job.bin(net, X), job.placement.hosts
            whole, hot = hosts.mean(target**2) - hosts.mean(target) ** 2, (HOT_GUESSES * guess) ** 2
            noise = replace(noise, hot=np.float32(min(whole, hot)), is_easy=np.bool(hot < whole))
            model = regression.Regression.padded(bins, target, weights, prior, noise, hosts, counts)
            done = job.sample(
                gibbs,
                extend(model),
                np.arange(len(X)),
                encode or self._encoder(schema, net),
                units.of_traces(weights, self.sigma, hosts, counts) | more_units,
                None if counts is None else hosts.sum(counts.sum()),
            )
            parts |= {"forests": done.forests, "state": done.run, "others": done.others}
            sigma = done.run.trace("sigma")
        if self.sigma is not None:
            sigma[:] = self.sigma
        elif self.sigma_bounds is not None:
            sigma = sigma.clip(*np.asarray(self.sigma_bounds))  # Float32 rounded the bounds.
        return parts | {"sigma": sigma, "offset": units.offset, "spread": units.spread}

    def _check_settings(self) -> None:
        check_choice("leaves", self.leaves, ADDITIVE_LEAVES)
        check_noise_settings(self.sigma_df, self.sigma_quantile)
        for name, least in ("offset", -np.inf), ("sigma", 0), ("leaf_bound", 0):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), least, np.inf)
        if self.sigma_bounds is not None:
            if self.sigma is not None or np.shape(self.sigma_bounds) != (2,):
                raise ValueError(
                    "sigma_bounds must be (low, high), and cannot go with a fixed sigma; got "
                    f"sigma_bounds={self.sigma_bounds!r} and sigma={self.sigma!r}."
                )
            low, high = np.array(self.sigma_bounds, object)
            check_number("The low end of sigma_bounds", low, 0, np.inf, closed=True)
            check_number("The high end of sigma_bounds", high, low, np.inf)
        super()._check_settings()

    def _noise_prior(self, guess: float, units: Units) -> regression.NoisePrior:
        bounds, least = None, LEAST_SIGMA / 1e3
        if self.sigma is not None:
            guess = self.sigma / units.sigma
            check_number("sigma, as a share of the range of y,", guess, least, 1e15)
        if self.sigma_bounds is not None:
            bounds = np.maximum(np.asarray(self.sigma_bounds, float) / units.sigma, least)
            check_number("sigma_bounds, as a share of the range of y,", bounds[1], least, 1e15)
        is_fixed = self.sigma is not None
        return noise_prior(guess, self.sigma_df, self.sigma_quantile, is_fixed, bounds)

    def _adopt(self, posterior: RegressionPosterior) -> Self:
        self.sigma_, self.offset_ = posterior.sigma.copy(), posterior.offset
        return super()._adopt(posterior)

    def _new_rows(self, X: Any, offset: ArrayLike | None) -> Rows:
        posterior, table = self._fitted, read_table(X)
        offsets = check_by_row("offset", offset, table, 0, posterior.has_row_offset)
        return posterior.rows(self._read_rows(table), offsets)

    def predict(
        self, X: Any, return_std: bool = False, *, offset: ArrayLike | None = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Give the posterior mean of `y`.

        Parameters
        ----------
        X : array_like or table, shape (row, feature)
            A table's columns are matched by name, and others are ignored.
        return_std : bool
            Whether to add the standard deviation of a new observation that is given no weight.
        offset : array_like, shape (row,), optional
            A known term in the mean of each row.

        Returns
        -------
        mean : ndarray, shape (row,)
        std : ndarray, shape (row,)
            Only with `return_std`.
        """
        rows = self._new_rows(X, offset)
        mean = self._posterior.mean(rows)
        return (mean, self._posterior.observation_sd(rows)) if return_std else mean

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> float:
        """Give the R² of `predict`; arguments as for `fit`."""
        table = read_table(X)
        y, weights = check_outcome(y, table), check_weights(sample_weight, table)
        return float(r2_score(y, self.predict(table, offset=offset), sample_weight=weights))

    def predict_draws(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the mean function; arguments as for `predict`."""
        return self._fitted.draws(self._new_rows(X, offset))

    def _f(self, X: Any) -> np.ndarray:
        return self.predict_draws(X, offset=0.0)

    def _loss(self, X: Any, y: Any, offset: ArrayLike | None = None) -> tuple[str, Loss]:
        posterior, table = self._fitted, read_table(X)
        offsets = check_by_row("offset", offset, table, 0, posterior.has_row_offset)
        left, spread = check_outcome(y, table) - (offsets + self.offset_), posterior.spread
        return "Rise in squared error", lambda sums, rows: (left[rows] - spread * sums[:, 0]) ** 2

    def log_likelihood(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> np.ndarray:
        """Give the `(chain, draw, row)` log density of each `y`; arguments as for `fit`.

        Weights that count rows multiply it, on the scale that they had in the fit.
        """
        posterior, table = self._fitted, read_table(X)
        y, rows = check_outcome(y, table), self._new_rows(table, offset)
        noise, factors = posterior.weighting.in_likelihood(sample_weight, table)
        return weigh(posterior.log_densities(rows, y, noise), factors)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.9,
        kind: str = "observation",
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> np.ndarray:
        """Give central posterior intervals. No random numbers are used.

        Parameters
        ----------
        X, offset
            As for `predict`.
        level : float
            The probability that each interval holds.
        kind : {"observation", "mean"}
            Whether the intervals are for a new `y` or for the mean function.
        sample_weight : array_like, shape (row,), optional
            The precisions of the new observations. By default they have the mean training weight,
            or 1 under `weight_type="precision"`. Repeats and survey weights change nothing here.

        Returns
        -------
        ndarray, shape (row, 2)
        """
        check_number("level", level, 0, 1)
        check_choice("kind", kind, ("observation", "mean"))
        posterior, table = self._fitted, read_table(X)
        rows = self._new_rows(table, offset)
        if kind == "mean":
            return posterior.mean_interval(rows, level)
        return posterior.interval(rows, level, posterior.weighting.noise(sample_weight, table))

    def sample_predictive(
        self,
        X: Any,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        random_state: Any = None,
    ) -> np.ndarray:
        """Draw a new observation at each row for each posterior draw.

        Parameters
        ----------
        X, sample_weight, offset
            As for `predict_interval`.
        random_state : int, Generator or RandomState, optional
            The seed of the noise; fresh by default.

        Returns
        -------
        ndarray, shape (chain, draw, row)
        """
        generator, table = check_seed(random_state), read_table(X)
        rows, noise = (
            self._new_rows(table, offset),
            self._fitted.weighting.noise(sample_weight, table),
        )
        return self._observe(table, rows, noise, generator)

    def _observe(
        self, table: Table, rows: Rows, scale: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self._posterior.observations(rows, scale, rng)
