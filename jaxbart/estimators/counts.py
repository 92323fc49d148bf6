"""The scikit-learn estimator for counts."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from jaxbart.estimators.base import SHARED_PARAMETERS, ForestEstimator
from jaxbart.estimators.calibration import study_features
from jaxbart.estimators.count_posterior import CountPosterior
from jaxbart.forest.arguments import check_choice, check_number
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import SplitNet
from jaxbart.messages import refuse_rows
from jaxbart.models.counts import NEGATIVE_BINOMIAL, POISSON, Counts
from jaxbart.tables.inputs import check_by_row, check_outcome, check_seed
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table, read_table
from jaxbart.tables.weights import check_weights

COUNT_LIMIT = 10**9
DISPERSION_PRIOR = 2.0, 3.0  # The mean and standard deviation of its log.
# The sampler, and the signs with which its forests enter the log rate.
FAMILIES = {"negative-binomial": (NEGATIVE_BINOMIAL, [-1, 1]), "poisson": (POISSON, [1])}


@dataclass(kw_only=True, eq=False, repr=False)
class BARTCounts(RegressorMixin, ForestEstimator[CountPosterior]):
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
    {SHARED_PARAMETERS}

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

    _spans_hosts = True
    __metadata_request__fit: ClassVar = {"exposure": True}
    __metadata_request__predict: ClassVar = {"exposure": True}
    __metadata_request__score: ClassVar = {"exposure": True}

    family: str = "negative-binomial"
    sparse: bool | str = False
    max_scale: float | None = 3.0
    offset: float | None = None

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
        check_choice("family", self.family, list(FAMILIES))
        self._check_settings()
        if self.max_scale is not None:
            check_number("max_scale", self.max_scale, 0, np.inf)
        if self.offset is not None:
            check_number("offset", self.offset, -700, 700)
        hosts, (gibbs, signs) = self._placement.hosts, FAMILIES[self.family]
        with hosts.together():
            table = read_table(X)
            y, amounts = _check_counts(y, table), _check_exposure(exposure, table, False)
            refuse_rows("y is positive with no exposure", (y > 0) & (amounts == 0))
            if not amounts.any():
                raise ValueError("exposure is zero for all rows, so there is nothing to fit.")
        rows = slice(None) if amounts.all() else amounts > 0
        schema, X = Schema.learn(table, rows, (), hosts, self._earlier.schema)
        y, amounts = y[rows], amounts[rows]
        job = self._plan(schema, X, y, amounts, weighted=False)

        rate = max(hosts.sum(y.sum()), 0.5) / hosts.sum(amounts.sum())
        offset = float(np.log(rate) if self.offset is None else self.offset)
        log_exposure = offset + np.log(amounts)
        check_number("The log of the largest prior mean", hosts.max(log_exposure.max()), -40, 40)
        excess = np.log((y + 1) / (rate * amounts + 1))  # The ones temper rows that say little.
        categories = study_features(X, schema, excess, np.ones(len(y)), hosts=hosts)[1]
        net = SplitNet.from_data(X, self.cutpoints, categories, hosts)
        reach, num_trees = max(hosts.spread(excess), 1) / 2, -(-int(self.num_trees) // len(signs))
        prior = self._forest_prior(
            schema, net, reach / len(signs) ** 0.5, "log-gamma", num_trees=num_trees
        )
        if self.max_scale is not None:
            prior = prior.with_scale_at_most(self.max_scale / len(signs) ** 0.5)
        if self.prior_only:
            forests, run = self._draw_from_prior(job, prior, net, len(signs)), None
            dispersion = job.generator.lognormal(
                *DISPERSION_PRIOR, (self.num_chains, self.num_draws)
            )
        else:
            bins = job.bin(net, X)
            data = bins.pad_on_host(y), bins.pad_on_host(log_exposure, -np.inf)
            model = Counts(
                bins.with_padding(), prior, *data, np.array(DISPERSION_PRIOR, np.float32)
            )
            saturated = hosts.sum(stats.poisson.logpmf(y, y).sum())
            units = {"f": (offset, 1), "log_likelihood": (saturated, 1)}
            done = job.sample(gibbs, model, np.arange(len(y)), self._encoder(schema, net), units)
            forests, run = done.forests, done.run
            dispersion = run.trace("dispersion") if len(signs) > 1 else np.empty(run.shape)
        if len(signs) == 1:
            dispersion[:] = np.inf
        fields = (
            offset,
            np.array(signs, np.float32),
            dispersion,
            any(hosts.gather(exposure is not None)),
        )
        return self._adopt(CountPosterior(schema, net, forests, *fields, state=run))

    def _adopt(self, posterior: CountPosterior) -> Self:
        self.dispersion_, self.offset_ = posterior.dispersion.copy(), posterior.offset
        return super()._adopt(posterior)

    def _new_rows(self, X: Any, exposure: ArrayLike | None) -> tuple[Bins, np.ndarray]:
        table = read_table(X)
        amounts = _check_exposure(exposure, table, self._fitted.has_exposure)
        return self._bin(table), amounts

    def predict(self, X: Any, *, exposure: ArrayLike | None = None) -> np.ndarray:
        """Give the `(row,)` posterior mean of the count."""
        return self._fitted.mean(*self._new_rows(X, exposure))

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Give the R² of `predict`, in which `sample_weight` weighs the rows."""
        table = read_table(X)
        y, weights = check_outcome(y, table), check_weights(sample_weight, table)
        return float(r2_score(y, self.predict(table, exposure=exposure), sample_weight=weights))

    def predict_draws(self, X: Any, *, exposure: ArrayLike | None = None) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the mean."""
        return self._fitted.draws(*self._new_rows(X, exposure))

    def _f(self, X: Any) -> np.ndarray:
        return np.log(self.predict_draws(X, exposure=1.0))

    def predict_interval(
        self,
        X: Any,
        level: float = 0.9,
        kind: str = "observation",
        *,
        exposure: ArrayLike | None = None,
    ) -> np.ndarray:
        """Give `(row, 2)` central intervals for a new count, or with `kind="mean"` for its mean.

        A count's interval includes its ends, and so holds `level` or more.
        """
        check_number("level", level, 0, 1)
        check_choice("kind", kind, ("observation", "mean"))
        interval = self._fitted.mean_interval if kind == "mean" else self._fitted.interval
        return interval(*self._new_rows(X, exposure), level)

    def log_likelihood(
        self, X: Any, y: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> np.ndarray:
        """Give the `(chain, draw, row)` log probability of each count."""
        table = read_table(X)
        bins, amounts = self._new_rows(table, exposure)
        return self._posterior.log_probabilities(bins, amounts, _check_counts(y, table))

    def sample_predictive(
        self, X: Any, *, exposure: ArrayLike | None = None, random_state: Any = None
    ) -> np.ndarray:
        """Draw a new count at each row for each posterior draw, as `(chain, draw, row)`."""
        return self._fitted.observations(*self._new_rows(X, exposure), check_seed(random_state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


def _check_counts(y: Any, table: Table) -> np.ndarray:
    counts = check_outcome(y, table)
    refuse_rows("y is negative", counts < 0)
    refuse_rows(f"y passes the limit of {COUNT_LIMIT:,}", counts > COUNT_LIMIT)
    # A count that was worked out from a rate may have picked up a rounding error.
    is_whole = np.isclose(counts, counts.round(), rtol=1e-12, atol=1e-6)
    refuse_rows("y must hold counts, with any denominator as exposure, but is not whole", ~is_whole)
    return counts.round()


def _check_exposure(exposure: Any, table: Table, is_needed: bool) -> np.ndarray:
    amounts = check_by_row("exposure", exposure, table, 1, is_needed)
    refuse_rows("exposure, which is no log, is negative", amounts < 0)
    return amounts
