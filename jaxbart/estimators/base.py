"""What all estimators share: the settings of the forest and the chains, and their results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxbart.chains.chunks import Sampler
from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.driver import Schedule, run_chains
from jaxbart.chains.padding import pad_columns
from jaxbart.estimators import files
from jaxbart.estimators.inputs import check_seed
from jaxbart.estimators.limits import check_stored_trees
from jaxbart.estimators.posterior import Posterior
from jaxbart.estimators.schema import Schema
from jaxbart.estimators.tables import read_table
from jaxbart.forest.arguments import check_choice, check_count, check_number
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import DEFAULT_MAX_DEPTH, ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.forest.sweep import sample_prior

Fitted = TypeVar("Fitted", bound=Posterior)

USUAL_K = 2.0  # The median of the hyperprior.
# By `sparse`. Its proportions settle slowly, and then all trees fit the same few features.
AUTOMATIC: dict[str, dict[bool, float]] = {
    "num_warmup": {False: 1000, True: 2500},
    "k": {False: USUAL_K, True: 3.0},
}
SHARED_PARAMETERS = """num_chains : int
        Independent chains. On a CPU they share the cores.
    num_warmup : int or "auto"
        Sweeps discarded at the start of each chain. "auto" is 1,000, or 2,500 with `sparse`.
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
    proportions : array_like or mapping by column name, optional
        Fixed relative chances of splitting on each feature; equal by default.
    sparse : bool
        Whether to learn which features to split on, under a Dirichlet prior.
    concentration : float, optional
    concentration_decay : float
        With `p` features, each Dirichlet parameter is `concentration / p ** concentration_decay`.
        Small is sparse. By default their total is sampled.
    cutpoints : {"auto", "quantile", "grid", "observed"} or one list per feature
        See `SplitNet.from_data`.
    prior_only : bool
        Whether `fit` makes independent draws from the prior, for a prior predictive check. The
        data then only set the cutpoints and the scales.
    progress : bool
        Whether a run that takes over two seconds shows a progress bar.
    random_state : int, Generator or RandomState, optional
        The same integer gives the same draws, however many cores there are."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _NoData:
    bins: Bins
    prior: ForestPrior


PRIOR_SAMPLER = Sampler(
    init=lambda key, model: sample_prior(key, model.prior, model.bins).forest,
    step=lambda key, _, model: sample_prior(key, model.prior, model.bins).forest,
    record=lambda forest: forest,
)


@dataclass(kw_only=True, eq=False, repr=False)
class ForestEstimator(BaseEstimator, Generic[Fitted]):
    """An estimator whose `fit` samples forests. `SHARED_PARAMETERS` describes the fields."""

    num_trees: int = 200
    num_chains: int = 4
    num_warmup: int | str = "auto"
    num_draws: int = 1000
    thin: int = 1
    max_depth: int = DEFAULT_MAX_DEPTH
    depth_prior: str = "polynomial"
    split_prob: float | None = None
    split_decay: float = 2.0
    k: float | str | None = "auto"
    proportions: ArrayLike | Mapping[Any, float] | None = None
    sparse: bool = False
    concentration: float | None = None
    concentration_decay: float = 1.0
    cutpoints: str | Sequence[ArrayLike] = "auto"
    prior_only: bool = False
    progress: bool = True
    random_state: Any = None

    def _check_settings(self) -> np.random.Generator:
        """Check the settings that `ForestPrior` and `SplitNet` do not, and start the randomness."""
        check_count("num_trees", self.num_trees, 1)
        check_choice("sparse", self.sparse, (False, True))
        check_stored_trees(self._schedule.num_kept * int(self.num_trees))
        check_choice("prior_only", self.prior_only, (False, True))
        check_choice("progress", self.progress, (False, True))
        if self.k is not None:
            check_number("k", self._resolve("k"), 1e-6, 1e6)
        return check_seed(self.random_state)

    def _resolve(self, name: str) -> Any:
        value = getattr(self, name)
        return AUTOMATIC[name][self.sparse] if isinstance(value, str) and value == "auto" else value

    @property
    def _schedule(self) -> Schedule:
        num_warmup = self._resolve("num_warmup")
        return Schedule.create(self.num_chains, num_warmup, self.num_draws, self.thin)

    def _forest_prior(
        self, schema: Schema, net: SplitNet, reach: float, leaves: str, **settings: Any
    ) -> ForestPrior:
        """Make the prior under which the sum of the trees has standard deviation `reach / k`."""
        settings.setdefault("num_trees", self.num_trees)
        return ForestPrior.create(
            net,
            scale=reach / (self._resolve("k") or USUAL_K),
            sample_scale=self.k is None,
            leaves=leaves,
            max_depth=self.max_depth,
            depth_prior=self.depth_prior,
            split_prob=self.split_prob,
            split_decay=self.split_decay,
            proportions=schema.in_order("proportions", self.proportions, complete=True),
            sparse=self.sparse,
            concentration=self.concentration,
            concentration_decay=self.concentration_decay,
            **settings,
        )

    def _run(
        self,
        generator: np.random.Generator,
        sampler: Sampler,
        model: Any,
        schedule: Schedule | None = None,
    ) -> Any:
        seed = generator.integers(2**32, size=2, dtype=np.uint32)
        key = jax.random.wrap_key_data(jax.device_put(seed), impl="threefry2x32")
        schedule, vectorised = schedule or self._schedule, model.bins.accelerated
        return run_chains(
            sampler,
            key,
            pad_columns(model),
            schedule,
            vectorised=vectorised,
            progress=self.progress,
        )

    def _draw_from_prior(
        self, generator: np.random.Generator, prior: ForestPrior, net: SplitNet, per_draw: int = 1
    ) -> ForestDraws:
        bins, schedule = net.encode(np.empty((0, len(net.features)))), self._schedule
        schedule = replace(schedule, num_warmup=0, num_draws=schedule.num_draws * per_draw, thin=1)
        return self._run(generator, PRIOR_SAMPLER, _NoData(bins, prior), schedule)

    def _adopt(self, posterior: Fitted) -> Self:
        features = posterior.schema.features
        self._posterior, self.split_net_ = posterior, posterior.net
        self.n_features_in_ = len(features)
        self.__dict__.pop("feature_names_in_", None)
        if posterior.schema.is_named:
            self.feature_names_in_ = np.array([feature.name for feature in features], object)
        return self

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._posterior

    def _read_rows(self, X: Any) -> np.ndarray:
        return self._fitted.schema.to_matrix(read_table(X), type(self).__name__)

    @property
    def split_counts_(self) -> np.ndarray:
        """The number of splits on each feature, of shape `(chain, draw, feature)`."""
        return self._fitted.split_counts()

    @property
    def inclusion_probabilities_(self) -> np.ndarray:
        """The share of draws that split on each feature, of shape `(feature,)`."""
        return self._fitted.inclusion_probabilities()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `jaxbart.load` opens. It holds no rows."""
        posterior, settings = self._fitted, self.get_params()
        if isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            settings["random_state"] = None  # It has moved on, and would not repeat the fit.
        files.write(path, settings, posterior)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
