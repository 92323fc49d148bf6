"""The scikit-learn estimator for regression."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxbart.chains.chunks import Sampler
from jaxbart.chains.driver import Schedule, run_chains
from jaxbart.chains.prediction import Predictor
from jaxbart.chains.quantiles import central_interval
from jaxbart.estimators.calibration import LEAST_SIGMA, Units, guess_sigma, noise_prior
from jaxbart.estimators.inputs import check_outcome, check_rows, check_weights, refuse_rows
from jaxbart.forest.arguments import check_choice, check_count, check_number
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import DEFAULT_MAX_DEPTH, ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.models import regression

SAMPLER = Sampler(regression.init, regression.step, regression.record)


class BARTRegressor(RegressorMixin, BaseEstimator):
    """Bayesian additive regression trees: `y = offset + f(x) + noise`.

    Parameters
    ----------
    num_trees : int
        With 1, the model is Bayesian CART.
    num_chains : int
        Independent chains. On a CPU they share the cores.
    num_warmup : int
        Sweeps discarded at the start of each chain.
    num_draws : int
        Draws kept per chain.
    thin : int
        Sweeps per draw.
    max_depth : int
        From 1 to 15. The root has depth 0.
    depth_prior : {"polynomial", "exponential"}
        A node at depth `d` splits with probability `split_prob * (1 + d) ** -split_decay`, or
        `split_prob ** (d + 1)`.
    split_prob : float, optional
        0.95 by default; for the exponential prior 0.3, and under 1/2.
    split_decay : float
    k : float
        The prior standard deviation of `f` is the range of `y` over `2 k`.
    offset : float, optional
        The prior mean of `y`; by default its weighted mean.
    sigma : float, optional
        Fixes the noise standard deviation of a row with weight 1, in the units of `y`.
    sigma_df, sigma_quantile : float
        The prior on the noise has `sigma_df` degrees of freedom, and puts `sigma_quantile` of
        its mass below the residual standard deviation of a linear fit.
    sparse : bool
        Whether to learn which features to split on, under a Dirichlet prior.
    concentration : float, optional
        The total of the Dirichlet parameters; small is sparse. By default it is sampled.
    cutpoints : {"auto", "quantile", "grid", "observed"} or one list per feature
        See `SplitNet.from_data`.
    progress : bool
        Whether a run that takes over two seconds shows a progress bar.
    random_state : int, Generator or RandomState, optional
        The same integer gives the same draws, however many cores there are.

    Attributes
    ----------
    sigma_ : ndarray, shape (chain, draw)
        Draws of the noise standard deviation of a row with weight 1.
    offset_ : float
    split_net_ : SplitNet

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
    (4, 100, 200)
    """

    def __init__(
        self,
        *,
        num_trees: int = 200,
        num_chains: int = 4,
        num_warmup: int = 1000,
        num_draws: int = 1000,
        thin: int = 1,
        max_depth: int = DEFAULT_MAX_DEPTH,
        depth_prior: str = "polynomial",
        split_prob: float | None = None,
        split_decay: float = 2.0,
        k: float = 2.0,
        offset: float | None = None,
        sigma: float | None = None,
        sigma_df: float = 3.0,
        sigma_quantile: float = 0.9,
        sparse: bool = False,
        concentration: float | None = None,
        cutpoints: str | Sequence[ArrayLike] = "auto",
        progress: bool = True,
        random_state: Any = None,
    ) -> None:
        self.num_trees = num_trees
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_draws = num_draws
        self.thin = thin
        self.max_depth = max_depth
        self.depth_prior = depth_prior
        self.split_prob = split_prob
        self.split_decay = split_decay
        self.k = k
        self.offset = offset
        self.sigma = sigma
        self.sigma_df = sigma_df
        self.sigma_quantile = sigma_quantile
        self.sparse = sparse
        self.concentration = concentration
        self.cutpoints = cutpoints
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array_like, shape (row, feature)
            Numbers, with NaN where missing.
        y : array_like, shape (row,)
        sample_weight : array_like, shape (row,), optional
            Row `i` has noise variance `sigma**2 / sample_weight[i]`. Zero drops a row.

        Returns
        -------
        self
        """
        schedule = self._check_settings()
        seed = _generator(self.random_state).integers(2**32, size=2, dtype=np.uint32)
        fitted = clone(self)  # A fit that fails or is interrupted leaves `self` as it was.
        X = check_rows(fitted, X, reset=True)
        y, weights = check_outcome(y, len(X)), check_weights(sample_weight, len(X))
        if not weights.any():
            raise ValueError("sample_weight is zero for all rows, so there is nothing to fit.")
        if not weights.all():
            X, y, weights = (array[weights > 0] for array in (X, y, weights))

        net = SplitNet.from_data(X, self.cutpoints)
        units = Units.create(y, weights, self.offset, self.sigma)
        model = self._build_model(net, X, (y - units.offset) / units.spread, weights, units)
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        forests, noise_variance = run_chains(
            SAMPLER, key, model, schedule, vectorised=model.bins.accelerated, progress=self.progress
        )
        vars(self).pop("feature_names_in_", None)
        vars(self).update({name: x for name, x in vars(fitted).items() if name.endswith("_in_")})
        self.split_net_, self.offset_ = net, units.offset
        self.sigma_ = np.sqrt(noise_variance, dtype=np.float64) * units.sigma
        if self.sigma is not None:
            self.sigma_[:] = self.sigma
        self._spread, self._predictor = units.spread, Predictor(forests)
        return self

    def _check_settings(self) -> Schedule:
        """Check the settings that `ForestPrior` and `SplitNet` do not."""
        schedule = Schedule.create(self.num_chains, self.num_warmup, self.num_draws, self.thin)
        check_number("k", self.k, 1e-6, 1e6)
        check_number("sigma_df", self.sigma_df, 0, 1e15)
        check_number("sigma_quantile", self.sigma_quantile, 0, 1)
        check_choice("progress", self.progress, (False, True))
        if self.offset is not None:
            check_number("offset", self.offset, -np.inf, np.inf)
        if self.sigma is not None:
            check_number("sigma", self.sigma, 0, np.inf)
        return schedule

    def _build_model(
        self, net: SplitNet, X: np.ndarray, target: np.ndarray, weights: np.ndarray, units: Units
    ) -> regression.Regression:
        forest_prior = ForestPrior.create(
            net,
            num_trees=self.num_trees,
            scale=1 / (2 * self.k),
            max_depth=self.max_depth,
            depth_prior=self.depth_prior,
            split_prob=self.split_prob,
            split_decay=self.split_decay,
            sparse=self.sparse,
            concentration=self.concentration,
        )
        weights = weights / units.weight
        check_number("The distance from offset to y, in ranges of y,", abs(target[0]), 0, 1e6, True)
        if self.sigma is None:
            guess = guess_sigma(X, target, weights)
        else:
            guess = self.sigma / units.sigma
            check_number("sigma, as a share of the range of y,", guess, LEAST_SIGMA / 1e3, 1e15)
        noise = noise_prior(guess, self.sigma_df, self.sigma_quantile, self.sigma is not None)

        bins = net.encode(X).with_padding()
        target, row_weights = (
            np.pad(rows.astype(np.float32), (0, bins.width - len(X))) for rows in (target, weights)
        )
        given = np.float32(1) if np.ptp(weights) == 0 else row_weights
        return jax.device_put(regression.Regression(bins, target, given, forest_prior, noise))

    def _encode(self, X: ArrayLike) -> Bins:
        check_is_fitted(self)
        return self.split_net_.encode(check_rows(self, X, reset=False))

    def _to_outcome(self, values: np.ndarray) -> np.ndarray:
        """Convert values of the forest to the units of `y`, in place."""
        values *= self._spread
        values += self.offset_
        return values

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Give the posterior mean of `y`.

        Parameters
        ----------
        X : array_like, shape (row, feature)
        return_std : bool
            Whether to add the standard deviation of a new observation with weight 1.

        Returns
        -------
        mean : ndarray, shape (row,)
        std : ndarray, shape (row,)
            Only with `return_std`.
        """
        bins = self._encode(X)
        mean = self._to_outcome(self._predictor.mean(bins))
        if not return_std:
            return mean
        (variance,) = self._predictor.summarise(
            bins, 1, lambda draws: np.asarray(draws).var(axis=0, keepdims=True, dtype=np.float64)
        )
        return mean, self._spread * np.sqrt(variance + np.mean((self.sigma_ / self._spread) ** 2))

    def predict_draws(self, X: ArrayLike) -> np.ndarray:
        """Give posterior draws of the mean function, of shape `(chain, draw, row)`."""
        bins = self._encode(X)
        draws = self._predictor.summarise(bins, self.sigma_.size, lambda draws: draws)
        return self._to_outcome(draws).reshape(*self.sigma_.shape, -1)

    def predict_interval(
        self,
        X: ArrayLike,
        level: float = 0.9,
        kind: str = "observation",
        *,
        sample_weight: ArrayLike | None = None,
    ) -> np.ndarray:
        """Give central posterior intervals. No random numbers are used.

        Parameters
        ----------
        X : array_like, shape (row, feature)
        level : float
            The probability that each interval holds.
        kind : {"observation", "mean"}
            Whether the intervals are for a new `y` or for the mean function.
        sample_weight : array_like, shape (row,), optional
            The weights of the new observations; 1 by default.

        Returns
        -------
        ndarray, shape (row, 2)
        """
        check_number("level", level, 0, 1)
        check_choice("kind", kind, ("observation", "mean"))
        bins, tail = self._encode(X), (1 - level) / 2
        sigma = (self.sigma_.ravel() / self._spread).astype(np.float32)

        def summary(draws: jax.Array, scale: np.ndarray) -> Any:
            if kind == "mean":
                return np.quantile(np.sort(np.asarray(draws).T), [tail, 1 - tail], axis=1)
            return central_interval(draws, sigma, scale, np.float32(tail))

        scale = _noise_scale(sample_weight, bins.num_rows).astype(np.float32)
        return self._to_outcome(self._predictor.summarise(bins, 2, summary, scale)).T

    def sample_predictive(
        self, X: ArrayLike, *, sample_weight: ArrayLike | None = None, random_state: Any = None
    ) -> np.ndarray:
        """Draw a new observation at each row for each posterior draw.

        Parameters
        ----------
        X : array_like, shape (row, feature)
        sample_weight : array_like, shape (row,), optional
            The weights of the new observations; 1 by default.
        random_state : int, Generator or RandomState, optional
            The seed of the noise; fresh by default.

        Returns
        -------
        ndarray, shape (chain, draw, row)
        """
        generator, samples = _generator(random_state), self.predict_draws(X)
        scale = _noise_scale(sample_weight, samples.shape[-1])
        for index, sigma in np.ndenumerate(self.sigma_):
            samples[index] += sigma * scale * generator.standard_normal(len(scale))
        return samples

    def _draw_and_feature(self) -> np.ndarray:
        """Give each stored split's index in a flat `(chain, draw, feature)` array."""
        check_is_fitted(self)
        forests = self._predictor.forests
        feature = self.split_net_.feature_of_column[forests.column]
        return forests.forest_of_split * self.n_features_in_ + feature

    @property
    def split_counts_(self) -> np.ndarray:
        """The number of splits on each feature, of shape `(chain, draw, feature)`."""
        index = self._draw_and_feature()
        counts = np.bincount(index, minlength=self.sigma_.size * self.n_features_in_)
        return counts.reshape(*self.sigma_.shape, -1)

    @property
    def inclusion_probabilities_(self) -> np.ndarray:
        """The share of draws that split on each feature, of shape `(feature,)`."""
        used = np.unique(self._draw_and_feature()) % self.n_features_in_
        return np.bincount(used, minlength=self.n_features_in_) / self.sigma_.size

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _generator(random_state: Any) -> np.random.Generator:
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        check_count("random_state", random_state, 0)
    return np.random.default_rng(random_state)


def _noise_scale(sample_weight: ArrayLike | None, num_rows: int) -> np.ndarray:
    weights = check_weights(sample_weight, num_rows)
    refuse_rows("A new observation has no finite variance: sample_weight is zero", weights == 0)
    return weights**-0.5
