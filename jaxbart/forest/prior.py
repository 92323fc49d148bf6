"""The prior of a forest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbart.forest.arguments import check_choice, check_count, check_number, namespace
from jaxbart.forest.columns import ColumnTable, Room
from jaxbart.forest.leaves import (
    GaussianLeaves,
    LaplaceLeaves,
    Leaves,
    LogGammaLeaves,
    TruncatedLeaves,
)
from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.splitnet import SplitNet

DEFAULT_MAX_DEPTH = 8
DEPTH_LIMIT = 15  # Slots are routed as uint16.
HEAP_LIMIT = 2**28  # Slots in the heaps of one chain.
ADDITIVE_LEAVES = "gaussian", "laplace", "truncated"
STRETCH_SD = 1.3  # The log of the factor on the scale is normal, and cut off at `STRETCH_LIMIT`.
STRETCH_LIMIT = 2 * STRETCH_SD
DEFAULT_BOUND = 2.0  # For truncated leaves, in standard deviations of a leaf before truncation.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ForestPrior:
    """The prior on shapes, rules and leaves. Make it with `ForestPrior.create`.

    Attributes
    ----------
    scale : Array, shape ()
        The prior standard deviation of the sum of the trees.
    stretch_bounds : pair of Array, shape ()
        The least and the most log of the factor on a scale that is sampled.
    leaf_bound : Array, shape ()
    split_probs : Array, shape (max_depth + 1,)
        The chance that a node with a cut left splits, by depth.
    log_proportions : Array, shape (feature,)
    concentration : Array, shape ()
        The proportions and their concentration; where these are sampled, their first values.
    num_features : Array, shape ()
        Entries past these are padding.
    num_cuts, feature_of_column, log_column_share : Array, shape (column,)
    columns_of_feature : Array, shape (most columns of a feature, feature)
    holds_proportions : Array, shape (), or None
        A warm-up may set it, so that a sweep leaves the proportions as they are.
    """

    scale: Array
    stretch_bounds: tuple[Array, Array]
    leaf_bound: Array
    split_probs: Array
    log_proportions: Array
    concentration: Array
    num_features: Array
    num_cuts: Array
    feature_of_column: Array
    log_column_share: Array
    columns_of_feature: Array
    num_trees: int = field(metadata={"static": True})
    leaf_kind: str = field(metadata={"static": True})
    sample_scale: bool = field(metadata={"static": True})
    sparse: bool = field(metadata={"static": True})
    sample_concentration: bool = field(metadata={"static": True})
    holds_proportions: Array | None = None

    @classmethod
    @standard_promotion
    def create(
        cls,
        net: SplitNet,
        *,
        num_trees: int = 200,
        scale: float = 1.0,
        sample_scale: bool = False,
        leaves: str = "gaussian",
        leaf_bound: float | None = None,
        max_depth: int = DEFAULT_MAX_DEPTH,
        depth_prior: str = "polynomial",
        split_prob: float | None = None,
        split_decay: float = 2.0,
        proportions: ArrayLike | None = None,
        sparse: bool = False,
        concentration: float | None = None,
        concentration_decay: float = 1.0,
    ) -> "ForestPrior":
        """Check the settings and build the prior on the cutpoints of `net`.

        `scale`, `leaf_bound`, `split_prob`, `split_decay` and `concentration` may be traced, as
        under `vmap`. They are then not checked.

        Parameters
        ----------
        net : SplitNet
        num_trees : int
        scale : float
            The prior standard deviation of the sum of the trees, in the units of the target.
        sample_scale : bool
            Whether to learn the scale, as `scale` times a log-normal factor from 1/13 to 13.
        leaves : {"gaussian", "laplace", "truncated", "log-gamma"}
            The prior of a leaf. Log-gamma leaves are for `step_counts`, and the others for `step`.
        leaf_bound : float, optional
            The largest size of a truncated leaf; by default `2 * scale / sqrt(num_trees)`.
        max_depth : int
            From 1 to 15. The root has depth 0.
        depth_prior : {"polynomial", "exponential"}
            A node at depth `d` splits with probability `split_prob * (1 + d) ** -split_decay`,
            or `split_prob ** (d + 1)`.
        split_prob : float, optional
            0.95 by default; for the exponential prior 0.3, and under 1/2.
        split_decay : float
        proportions : array_like, shape (feature,), optional
            Fixed relative chances of splitting on each feature; equal by default.
        sparse : bool
            Whether to sample the proportions, under a Dirichlet prior.
        concentration : float, optional
        concentration_decay : float
            With `p` features, each Dirichlet parameter is `concentration / p **
            concentration_decay`. By default their total is sampled too.

        Returns
        -------
        ForestPrior

        Examples
        --------
        >>> from jaxbart import ForestPrior, SplitNet
        >>> net = SplitNet.from_data([[0.0], [1.0], [2.0]])
        >>> ForestPrior.create(net, num_trees=50, scale=2.0).max_depth
        8
        """
        check_count("num_trees", num_trees, 1)
        check_count("max_depth", max_depth, 1, DEPTH_LIMIT)
        check_number("scale", scale, 1e-15, 1e15)
        check_choice("sparse", sparse, (False, True))
        if int(num_trees) << (int(max_depth) + 1) > HEAP_LIMIT:
            raise ValueError(
                f"num_trees={num_trees} and max_depth={max_depth} pass the limit of {HEAP_LIMIT:,} "
                "slots per chain, where a tree takes 2 ** (max_depth + 1). Lower either."
            )
        check_choice("sample_scale", sample_scale, (False, True))
        check_choice("leaves", leaves, (*ADDITIVE_LEAVES, "log-gamma"))
        if concentration is not None and not sparse:
            raise ValueError("concentration belongs to the sparse prior; set sparse=True.")
        if sparse and proportions is not None:
            raise ValueError("sparse=True samples the proportions, so they cannot also be given.")

        sizes = np.bincount(net.feature_of_column)
        offsets = np.arange(sizes.max())[:, None]
        columns = np.where(offsets < sizes, np.cumsum(sizes) - sizes + offsets, sizes.sum())
        log_share = np.where(net.num_cuts > 0, -np.log(sizes[net.feature_of_column]), -np.inf)
        floats = {
            "scale": scale,
            "leaf_bound": _leaf_bound(leaves, leaf_bound, scale / num_trees**0.5),
            "split_probs": _split_probs(depth_prior, split_prob, split_decay, max_depth),
            "log_proportions": _log_proportions(proportions, len(sizes)),
            "concentration": _total_concentration(concentration, concentration_decay, len(sizes)),
            "num_features": len(sizes),
            "log_column_share": log_share,
        }
        return cls(
            **jax.device_put({k: namespace(x).asarray(x, np.float32) for k, x in floats.items()}),
            stretch_bounds=jax.device_put((np.float32(-STRETCH_LIMIT), np.float32(STRETCH_LIMIT))),
            num_cuts=jax.device_put(net.num_cuts.astype(np.int32)),
            feature_of_column=jax.device_put(net.feature_of_column.astype(np.int32)),
            columns_of_feature=jax.device_put(columns.astype(np.int32)),
            num_trees=int(num_trees),
            leaf_kind=str(leaves),
            sample_scale=bool(sample_scale),
            sparse=bool(sparse),
            sample_concentration=bool(sparse) and concentration is None,
        )

    @property
    def max_depth(self) -> int:
        """The depth at which every node is a leaf."""
        return self.split_probs.shape[-1] - 1

    @property
    def is_feature(self) -> Array:
        """Which entries of the proportions are not padding."""
        return jnp.arange(len(self.log_proportions)) < self.num_features

    def with_max_scale(self, most: float) -> "ForestPrior":
        """Cut off the prior of a sampled scale at `most`, but not below `scale`. Host code.

        As `scale` nears `most`, the lower end rises too. Data that span many decades need large
        leaves in a few trees, and the idle leaves of the others would shrink those.
        """
        room = np.log(most / float(self.scale))
        bounds = -np.clip(2 * room, 0.01, STRETCH_LIMIT), np.clip(room, 0, STRETCH_LIMIT)
        return replace(self, stretch_bounds=jax.device_put(tuple(map(np.float32, bounds))))

    def only_on(self, features: Sequence[int]) -> "ForestPrior":
        """Take the cuts from all but the numbered `features`. Host code."""
        is_seen = np.isin(self.feature_of_column, features)
        num_cuts = np.where(is_seen, self.num_cuts, 0)
        shares = np.where(is_seen, self.log_column_share, -np.inf)
        return replace(self, **jax.device_put({"num_cuts": num_cuts, "log_column_share": shares}))

    def leaves(self, log_stretch: Array) -> Leaves:
        """Give the prior of a leaf, with `scale` multiplied by `exp(log_stretch)`."""
        precision = self.num_trees / (self.scale * jnp.exp(log_stretch)) ** 2
        if self.leaf_kind == "truncated":
            return TruncatedLeaves(precision, self.leaf_bound)
        if self.leaf_kind == "log-gamma":
            return LogGammaLeaves(precision)
        return (LaplaceLeaves if self.leaf_kind == "laplace" else GaussianLeaves)(precision)

    def split_prob(self, depth: Array) -> Array:
        """Give the chance that a node with a cut left splits."""
        return self.split_probs.at[depth].get(mode="clip")

    def log_split(
        self,
        table: ColumnTable,
        room: Room,
        depth: Array,
        column: Array,
        cut: Array,
        interval: tuple[Array, Array],
        is_leaf: tuple[ArrayLike, ArrayLike],
    ) -> Array:
        """Give the log prior of a split, its rule, and those of its two children that are leaves.

        `interval` holds the lowest and highest code of `column` in the node.
        """
        low, high = interval
        chance = self.split_prob(depth) / (room.open_share * (high - low))
        for child_is_leaf, uses_up in zip(is_leaf, (cut == low, cut == high - 1), strict=True):
            could_split = child_is_leaf & (room.num_open > uses_up)
            chance *= jnp.where(could_split, 1 - self.split_prob(depth + 1), 1)
        return jnp.log(chance) + table.log_share(column, room.tier)


def _leaf_bound(kind: str, bound: float | None, sd: float) -> float:
    if bound is None:
        return DEFAULT_BOUND * sd
    if kind != "truncated":
        raise ValueError('leaf_bound belongs to truncated leaves; set leaves="truncated".')
    check_number("leaf_bound", bound, 0, np.inf)
    check_number("leaf_bound, in prior standard deviations of a leaf,", bound / sd, 1e-3, 1e15)
    return bound


def _total_concentration(concentration: float | None, decay: float, num_features: int) -> float:
    check_number("concentration_decay", decay, 0, np.inf, closed=True)
    if concentration is None:
        if decay != 1:
            raise ValueError("concentration_decay needs a fixed concentration; give one too.")
        return num_features
    check_number("concentration", concentration, 1e-15, 1e15)
    total = concentration * float(num_features) ** (1 - decay)
    check_number("concentration * features ** (1 - concentration_decay)", total, 1e-15, 1e15)
    return total


def _split_probs(kind: str, prob: float | None, decay: float, max_depth: int) -> np.ndarray:
    check_choice("depth_prior", kind, ("polynomial", "exponential"))
    check_number("split_decay", decay, 0, np.inf, closed=True)
    default, limit = (0.95, 1.0) if kind == "polynomial" else (0.3, 0.5)
    prob = default if prob is None else prob
    check_number(f"split_prob of the {kind} prior", prob, 0, limit)
    levels = np.arange(1.0, max_depth + 1)
    probs = prob * levels**-decay if kind == "polynomial" else prob**levels
    # Rounding to float32 must make neither a leaf nor a split impossible.
    xp = namespace(probs)
    return xp.append(xp.clip(probs, 1e-25, 1 - 2.0**-24), 0)


def _log_proportions(proportions: ArrayLike | None, num_features: int) -> np.ndarray:
    weights = np.ones(num_features) if proportions is None else np.asarray(proportions, float)
    if weights.shape != (num_features,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(
            f"proportions needs {num_features} finite numbers, one per feature, none negative "
            f"and not all zero; got {proportions!r}."
        )
    with np.errstate(divide="ignore"):
        return np.log(weights / weights.sum())
