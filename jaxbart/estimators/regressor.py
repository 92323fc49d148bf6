"""The scikit-learn estimator for regression."""

import os
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxbart.chains.chunks import Sampler
from jaxbart.chains.driver import Schedule, run_chains
from jaxbart.chains.prediction import Predictor
from jaxbart.estimators import files
from jaxbart.estimators.calibration import LEAST_SIGMA, Units, noise_prior, study_features
from jaxbart.estimators.inputs import (
    check_noise_scale,
    check_outcome,
    check_seed,
    check_vector,
    check_weights,
)
from jaxbart.estimators.limits import check_stored_trees
from jaxbart.estimators.posterior import Posterior
from jaxbart.estimators.schema import Schema
from jaxbart.estimators.tables import read_table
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
            Row `i` has noise variance `sigma**2 / sample_weight[i]`. Zero drops a row.
        offset : array_like, shape (row,), optional
            A known term in the mean of each row. Predictions then need one too.

        Returns
        -------
        self
        """
        schedule = self._check_settings()
        seed = check_seed(self.random_state).integers(2**32, size=2, dtype=np.uint32)
        table = read_table(X)
        y, weights = check_outcome(y, table.num_rows), check_weights(sample_weight, table.num_rows)
        if offset is not None:
            y = y - check_vector("offset", offset, table.num_rows)
        if not weights.any():
            raise ValueError("sample_weight is zero for all rows, so there is nothing to fit.")
        rows = slice(None) if weights.all() else weights > 0
        schema, X = Schema.learn(table, rows)
        units = Units.create(y[rows], weights[rows], self.offset, self.sigma)
        target, weights = (y[rows] - units.offset) / units.spread, weights[rows] / units.weight

        guess, categories = study_features(X, schema, target, weights)
        net = SplitNet.from_data(X, self.cutpoints, categories)
        priors = self._forest_prior(net), self._noise_prior(guess, units)
        model = regression.Regression.padded(net.encode(X), target, weights, *priors)
        key = jax.random.wrap_key_data(jax.device_put(seed), impl="threefry2x32")
        forests, noise_variance = run_chains(
            SAMPLER, key, model, schedule, vectorised=model.bins.accelerated, progress=self.progress
        )
        sigma = np.sqrt(noise_variance, dtype=np.float64) * units.sigma
        if self.sigma is not None:
            sigma[:] = self.sigma
        return self._adopt(
            Posterior(
                schema,
                net,
                Predictor(forests),
                sigma,
                units.offset,
                units.spread,
                offset is not None,
            )
        )

    def _check_settings(self) -> Schedule:
        """Check the settings that `ForestPrior` and `SplitNet` do not."""
        schedule = Schedule.create(self.num_chains, self.num_warmup, self.num_draws, self.thin)
        check_count("num_trees", self.num_trees, 1)
        check_stored_trees(schedule.num_chains * schedule.num_draws * int(self.num_trees))
        check_number("k", self.k, 1e-6, 1e6)
        check_number("sigma_df", self.sigma_df, 0, 1e15)
        check_number("sigma_quantile", self.sigma_quantile, 0, 1)
        check_choice("progress", self.progress, (False, True))
        if self.offset is not None:
            check_number("offset", self.offset, -np.inf, np.inf)
        if self.sigma is not None:
            check_number("sigma", self.sigma, 0, np.inf)
        return schedule

    def _forest_prior(self, net: SplitNet) -> ForestPrior:
        return ForestPrior.create(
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

    def _noise_prior(self, guess: float, units: Units) -> regression.NoisePrior:
        if self.sigma is not None:
            guess = self.sigma / units.sigma
            check_number("sigma, as a share of the range of y,", guess, LEAST_SIGMA / 1e3, 1e15)
        return noise_prior(guess, self.sigma_df, self.sigma_quantile, self.sigma is not None)

    def _adopt(self, posterior: Posterior) -> Self:
        features = posterior.schema.features
        self._posterior, self.split_net_ = posterior, posterior.net
        self.sigma_, self.offset_ = posterior.sigma.copy(), posterior.offset
        self.n_features_in_ = len(features)
        self.__dict__.pop("feature_names_in_", None)
        if posterior.schema.is_named:
            self.feature_names_in_ = np.array([feature.name for feature in features], object)
        return self

    def _new_rows(self, X: Any, offset: ArrayLike | None) -> tuple[Bins, np.ndarray]:
        check_is_fitted(self)
        if offset is None and self._posterior.has_row_offset:
            raise ValueError("The model was fitted with an offset. Pass one here too, or offset=0.")
        matrix = self._posterior.schema.to_matrix(read_table(X), type(self).__name__)
        offsets = check_vector("offset", 0.0 if offset is None else offset, len(matrix))
        return self._posterior.net.encode(matrix), offsets

    def predict(
        self, X: Any, return_std: bool = False, *, offset: ArrayLike | None = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Give the posterior mean of `y`.

        Parameters
        ----------
        X : array_like or table, shape (row, feature)
            A table's columns are matched by name, and others are ignored.
        return_std : bool
            Whether to add the standard deviation of a new observation with weight 1.
        offset : array_like, shape (row,), optional
            A known term in the mean of each row.

        Returns
        -------
        mean : ndarray, shape (row,)
        std : ndarray, shape (row,)
            Only with `return_std`.
        """
        bins, offsets = self._new_rows(X, offset)
        mean = self._posterior.mean(bins, offsets)
        return (mean, self._posterior.observation_sd(bins)) if return_std else mean

    def predict_draws(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the mean function; arguments as for `predict`."""
        bins, offsets = self._new_rows(X, offset)
        return self._posterior.draws(bins, offsets)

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
            The weights of the new observations; 1 by default.

        Returns
        -------
        ndarray, shape (row, 2)
        """
        check_number("level", level, 0, 1)
        check_choice("kind", kind, ("observation", "mean"))
        bins, offsets = self._new_rows(X, offset)
        scale = None if kind == "mean" else check_noise_scale(sample_weight, bins.num_rows)
        return self._posterior.interval(bins, offsets, level, scale)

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
        generator, samples = check_seed(random_state), self.predict_draws(X, offset=offset)
        scale = check_noise_scale(sample_weight, samples.shape[-1])
        for index, sigma in np.ndenumerate(self._posterior.sigma):
            samples[index] += sigma * scale * generator.standard_normal(len(scale))
        return samples

    @property
    def split_counts_(self) -> np.ndarray:
        """The number of splits on each feature, of shape `(chain, draw, feature)`."""
        check_is_fitted(self)
        return self._posterior.split_counts()

    @property
    def inclusion_probabilities_(self) -> np.ndarray:
        """The share of draws that split on each feature, of shape `(feature,)`."""
        check_is_fitted(self)
        return self._posterior.inclusion_probabilities()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `jaxbart.load` opens. It holds no rows."""
        check_is_fitted(self)
        settings = self.get_params()
        if isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            settings["random_state"] = None  # It has moved on, and would not repeat the fit.
        files.write(path, "BARTRegressor", settings, self._posterior)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def load(path: str | os.PathLike[str]) -> BARTRegressor:
    """Open a model written by `save`. Loading runs no code from the file."""
    estimator, settings, posterior = files.read(path)
    if estimator != "BARTRegressor" or settings.keys() - BARTRegressor().get_params().keys():
        raise ValueError(f"{path} holds a {estimator} from a newer jaxbart. Upgrade to open it.")
    return BARTRegressor(**settings)._adopt(posterior)
