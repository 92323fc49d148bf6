"""What all estimators share: the settings of the forest and the chains, and their results."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.driver import Schedule
from jaxbart.chains.placement import Placement, find_device, name_device
from jaxbart.files import store
from jaxbart.forest.arguments import check_choice, check_count, check_number
from jaxbart.forest.prior import DEFAULT_MAX_DEPTH
from jaxbart.forest.splitnet import SplitNet
from jaxbart.limits import check_stored_trees, check_traces
from jaxbart.posterior.draws import Draws
from jaxbart.runs import export
from jaxbart.runs.diagnostics import Diagnostics, diagnose
from jaxbart.runs.jobs import Job, digest
from jaxbart.runs.recording import STARTS, Draw
from jaxbart.runs.runs import Checkpoint, Run
from jaxbart.tables.inputs import check_seed
from jaxbart.tables.schema import Reading, Schema
from jaxbart.terms.trees import SHARED_SETTINGS

Fitted = TypeVar("Fitted", bound=Draws)

SHARED_PARAMETERS = """num_chains : int
        Independent chains. On a CPU they share the cores.
    num_warmup : int or "auto"
        Sweeps discarded at the start of each chain. "auto" is 1,500, or 2,000 for a classifier and
        1,000 for a density, and up to four times as many if chains miss the signal.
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
    sparse : bool or "auto"
        Whether to learn which features to split on, under a Dirichlet prior. "auto" does, unless
        `proportions` are given.
    concentration : float, optional
    concentration_decay : float
        With `p` features, each Dirichlet parameter is `concentration / p ** concentration_decay`.
        Small is sparse. By default their total is sampled.
    cutpoints : {"auto", "quantile", "grid", "observed"} or one list per feature
        See `SplitNet.from_data`.
    prior_only : bool
        Whether `fit` makes independent draws from the prior, for a prior predictive check. The
        data then only set the cutpoints and the scales.
    start : {"roots", "prior"}
        Whether chains start from single leaves or from draws of the prior. See also `fork`.
    record : callable, optional
        A JAX function from a `Draw` to a dict of arrays, which `records_` keeps for each draw.
    keep_forests : bool
        Without the forests, a study of many chains needs little memory, and cannot predict.
    warm_start : bool
        Whether `fit`, on the same data, goes on from the last fit up to a larger `num_draws`.
    target_error : float, optional
        `thin` doubles until the Monte Carlo error of f is at most this share of its posterior sd.
    max_seconds : float, optional
        Ends the run early, with fewer draws, and if need be a shorter warm-up.
    checkpoint : path, optional
        A file that is written every minute or sooner. If it exists, `fit` goes on from it.
    device : str or jax.Device, optional
        Where to sample and predict, such as "cpu", "gpu" or "gpu:1"; by default where JAX would.
    shards : dict, optional
        Such as `{"chains": 2, "rows": 4}`, which samples on 8 devices. See `docs/scale.md`.
    progress : bool
        Whether a run that takes over two seconds shows a progress bar. A log gets it once a minute.
    random_state : int, Generator or RandomState, optional
        The same integer gives the same draws, however many cores there are."""


@dataclass(kw_only=True, eq=False, repr=False)
class ForestEstimator(BaseEstimator, ABC, Generic[Fitted]):
    """An estimator whose `fit` samples forests. `SHARED_PARAMETERS` describes the fields."""

    _spans_hosts: ClassVar[bool] = False  # Whether each process may pass its own rows.
    _usual_warmup: ClassVar[int] = 1500
    _reading = Reading()  # Of the last fit, or of the parent of a fork.

    num_trees: int = 200
    num_chains: int = 8
    num_warmup: int | str = "auto"
    num_draws: int = 500
    thin: int = 2
    max_depth: int = DEFAULT_MAX_DEPTH
    depth_prior: str = "polynomial"
    split_prob: float | None = None
    split_decay: float = 2.0
    k: float | None = None
    proportions: ArrayLike | Mapping[Any, float] | None = None
    sparse: bool | str = "auto"
    concentration: float | None = None
    concentration_decay: float = 1.0
    cutpoints: str | Sequence[ArrayLike] = "auto"
    prior_only: bool = False
    start: str | Run = "roots"
    record: Callable[[Draw], Mapping[str, Any]] | None = None
    keep_forests: bool = True
    warm_start: bool = False
    target_error: float | None = None
    max_seconds: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    device: Any = None
    shards: Mapping[str, int] | None = None
    progress: bool = True
    random_state: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep a device by its name, since the object can be neither cloned nor pickled."""
        super().__setattr__(name, name_device(value) if isinstance(value, jax.Device) else value)

    @property
    def _placement(self) -> Placement:
        return Placement.create(self.device, self.shards)

    def _check_settings(self) -> None:
        """Check the settings that `ForestPrior` and `SplitNet` do not."""
        check_count("num_trees", self.num_trees, 1)
        check_choice("sparse", self.sparse, ("auto", False, True))
        for name in "prior_only", "keep_forests", "warm_start", "progress":
            check_choice(name, getattr(self, name), (False, True))
        num_kept = self._schedule.num_kept
        check_stored_trees(num_kept * int(self.num_trees) * self._keeps_forests)
        check_traces(num_kept, 0)
        if self.k is not None:
            check_number("k", self.k, 1e-6, 1e6)
        if not isinstance(self.start, Run) and self.start != "fork":
            check_choice("start", self.start, list(STARTS))
        if self.target_error is not None:
            check_number("target_error", self.target_error, 0, 1, self.max_seconds is not None)
        if self.max_seconds is not None:
            check_number("max_seconds", self.max_seconds, 0, np.inf)
        if not (self.record is None or callable(self.record)):
            raise ValueError(f"record must be a function of a draw; got {self.record!r}.")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise ValueError(f"checkpoint must be a path; got {self.checkpoint!r}.")
        check_seed(self.random_state)
        if self._placement.hosts.count > 1 and not self._spans_hosts:
            raise ValueError(f"{type(self).__name__} cannot shard rows over several processes.")

    @property
    def _keeps_forests(self) -> bool:
        return self.keep_forests or self.prior_only

    @property
    def _tree_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SHARED_SETTINGS}

    @property
    def _schedule(self) -> Schedule:
        warmup: Any = self.num_warmup
        warmup = self._usual_warmup if isinstance(warmup, str) and warmup == "auto" else warmup
        return Schedule.create(self.num_chains, warmup, self.num_draws, self.thin)

    @property
    def _earlier(self) -> Reading:
        """How the data were read by the fit whose chains this one goes on from, if there is one."""
        goes_on = (self.warm_start or isinstance(self.start, Run)) and not self.prior_only
        return self._reading if goes_on else Reading()

    def _plan(self, schema: Schema, *data: np.ndarray, weighted: bool) -> Job:
        """Decide where the chains start. `data` is all that the draws depend on."""
        settings, earlier = self.get_params(), None
        if self.prior_only:
            settings |= {"start": "roots", "checkpoint": None}
        elif self.warm_start and self.__sklearn_is_fitted__():
            earlier = Checkpoint(self._posterior.draws, self._run)
        placement = self._placement
        digests, flags = zip(
            *placement.hosts.gather((digest(schema, *data), weighted)), strict=True
        )
        fingerprint = {"data": " ".join(digests), "weighted": any(flags)}
        own = (kind for kind in type(self).__mro__ if kind.__module__.startswith("jaxbart."))
        fingerprint["model"] = next(own).__name__  # A user's subclass is saved as this class.
        return Job.create(settings, self._schedule, fingerprint, earlier, placement)

    def _adopt(self, posterior: Fitted) -> Self:
        features = posterior.schema.features
        self._posterior = replace(posterior, device=self.device)
        self.split_net_ = SplitNet(posterior.net.features[: len(features)])
        self.n_features_in_ = len(features)
        self._reading = Reading(
            posterior.schema, getattr(posterior, "classes", None), posterior.net
        )
        self.__dict__.pop("feature_names_in_", None)
        if posterior.schema.is_named:
            self.feature_names_in_ = np.array(posterior.schema.names, object)
        return self

    @property
    def posterior_(self) -> Fitted:
        """The draws, with all that it takes to predict from them."""
        check_is_fitted(self)
        if self._posterior.device != self.device:
            self._posterior = replace(self._posterior, device=self.device)
        return self._posterior

    @property
    def _run(self) -> Run:
        if self.posterior_.state is None:
            raise ValueError("This model has no chains: its draws are from the prior.")
        return self.posterior_.state

    @property
    def subject_(self) -> Fitted:
        """The part of the posterior that splits are counted of, and that explanations are about."""
        return self.posterior_

    @abstractmethod
    def encode(self, X: Any) -> Any:
        """Read the rows of an array or a table, for the function that `to_jax` gives."""

    @abstractmethod
    def to_jax(self, *, draws: bool = False) -> Callable[[Any], jax.Array]:
        """Give the prediction as a pure JAX function, which is also a pytree.

        It takes `encode(X)`, or a `(row, feature)` array of numbers, which may be traced. Trees
        are steps, so its gradient in those numbers is zero. `docs/core.md` says what it predicts.

        Parameters
        ----------
        draws : bool
            Whether it gives `(chain, draw, row, ...)` draws, and not their `(row, ...)` mean.
        """

    @property
    def split_counts_(self) -> np.ndarray:
        """The number of splits on each feature, of shape `(chain, draw, feature)`."""
        return self.subject_.split_counts()

    @property
    def inclusion_probabilities_(self) -> np.ndarray:
        """The share of draws that split on each feature, of shape `(feature,)`."""
        return self.subject_.inclusion_probabilities()

    @property
    def traces_(self) -> dict[str, np.ndarray]:
        """Draws of "f" at 32 training rows, the "log_likelihood", and such numbers as "sigma"."""
        return self._run.shown_traces()

    @property
    def records_(self) -> dict[str, np.ndarray]:
        """What `record` gave, each of shape `(chain, draw, ...)`."""
        return dict(self._run.records)

    @property
    def sweeps_(self) -> np.ndarray:
        """The number of sweeps that a chain had made at each of its draws."""
        run = self._run
        return run.num_warmup + run.thin * np.arange(1, run.shape[1] + 1)

    @abstractmethod
    def _f(self, X: Any) -> np.ndarray:
        """Give the draws of f at `X`, on the scale of `traces_`."""

    def diagnostics(self, X: Any = None, *, show: bool = True) -> Diagnostics:
        """Print how well the chains agree, with a verdict, and return the figures.

        Parameters
        ----------
        X : array_like or table, optional
            The rows at which f is judged; by default those of `traces_`.
        show : bool
            Whether to print.
        """
        run = self._run
        f = run.trace("f") if X is None else self._f(X)
        with jax.default_device(find_device(self.device)):
            report = diagnose(run, *self._main_forest(), f)
        if show:
            print(report)
        return report

    def _main_forest(self) -> tuple[ForestDraws | None, int]:
        """Give the forests that a report describes, if they were kept, and their `max_depth`."""
        subject = self.subject_
        kept = (subject.forest(name) for name in subject.main_forests if name in subject.draws)
        return next(kept, None), int(self.max_depth)

    def to_arviz(self, X: Any = None, y: Any = None, **row_arguments: Any) -> Any:
        """Give the draws to ArviZ: sigma, f at the rows of `traces_`, and `records_`.

        With the training rows, and whatever else `fit` took by row, the result also holds the
        pointwise log-likelihood that `arviz.loo` needs.
        """
        posterior = self.traces_
        groups = {"sample_stats": {"total_log_likelihood": posterior.pop("log_likelihood")}}
        groups["posterior"] = posterior | self.records_
        if X is not None or y is not None:
            if self._run.recipe["weighted"] and row_arguments.get("sample_weight") is None:
                raise ValueError("The model was fitted with sample_weight. Pass it here too.")
            groups["log_likelihood"] = {"y": self.log_likelihood(X, y, **row_arguments)}
        return export.to_arviz(groups, getattr(self, "classes_", None))

    @abstractmethod
    def log_likelihood(self, X: Any, y: Any) -> np.ndarray:
        """Give the `(chain, draw, row)` log-likelihood of each row."""

    def fork(self, copies: int = 1, **settings: Any) -> Self:
        """Give an unfitted estimator, with `copies` chains that start from each of these.

        They take the states at the last multiple of 50 sweeps. Fit it on the same data.
        `settings` may change the chains, but not the priors.
        """
        check_count("copies", copies, 1)
        run = self._run
        forked = {"start": run, "num_chains": copies * run.shape[0], "checkpoint": None}
        child = clone(self).set_params(**forked | settings)
        child._reading = self._reading
        return child

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `jaxbart.load` opens. It holds no rows."""
        store.write(path, self.posterior_.estimator, self.get_params(), self.posterior_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
