"""A forest, which may be multiplied by a column."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxbart.files.codec import stored
from jaxbart.forest.arguments import check_choice, check_count, check_number
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ADDITIVE_LEAVES, ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.messages import refuse_rows
from jaxbart.model.forms import GAUSSIAN, GENERAL, LOGISTIC, POISSON
from jaxbart.model.loop import Place
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table
from jaxbart.terms.base import Arrays, Context, Spec, Term, positions
from jaxbart.terms.trees_block import PairBlock, TreesBlock, VaryingBlock

USUAL_K = 2.0  # The median of the hyperprior.
VARYING_SCALE, VARYING_SHARE = 0.25, 0.5  # In sds of the predictor, and of the usual trees.
SHAPE_SETTINGS = "max_depth", "depth_prior", "split_prob", "split_decay"
SPARSE_SETTINGS = "proportions", "sparse", "concentration", "concentration_decay"
SHARED_SETTINGS = "num_trees", "k", *SHAPE_SETTINGS, *SPARSE_SETTINGS
SETTINGS = *SHARED_SETTINGS, "scale", "max_scale", "leaves", "leaf_bound"


@stored
@dataclass(frozen=True, init=False)
class Trees(Spec):
    """A forest.

    Parameters
    ----------
    columns : list of str or int, optional
        What it may split; by default every column that no term of its predictor names.
    by : str or int, optional
        A column of numbers or of two labels. The term is that times a constant plus the forest.
    **priors
        Those of `BARTRegressor` from `num_trees` to `concentration_decay`, with `leaves`,
        `leaf_bound` and `max_scale`; by default the model's. `scale` fixes the forest's prior
        standard deviation, on the link's scale.
    """

    columns: Any
    by: Any
    priors: dict[str, Any]

    def __init__(self, columns: Any = None, by: Any = None, **priors: Any) -> None:
        self.__dict__.update(columns=columns, by=by, priors=priors.pop("priors", {}) | priors)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "trees" if self.by is None else "varying"

    def named(self, table: Table) -> list[int]:
        own = [] if self.columns is None else positions(table, "columns", self.columns)
        return own if self.by is None else [*own, table.position("by", self.by)]

    def learn(self, place: Place, context: Context) -> "TreesTerm":
        table, schema, X, hosts, *_ = context
        seen = context.free if self.columns is None else positions(table, "columns", self.columns)
        if self.by is None:
            return self.on(place, seen, context)
        by = table.position("by", self.by)
        if len(schema.features[by].levels) > 2:
            raise ValueError(f"by needs numbers or two labels, but {schema.names[by]!r} has more.")
        with hosts.together():
            TreesTerm(place, {}, by=by).check_rows(schema, X)
        size = hosts.max(np.abs(X[:, by]).max())
        check_number(f"The largest size of {schema.names[by]!r}", size, 0, np.inf)
        return self.on(place, seen, context, by, size * hosts.mean((X[:, by] / size) ** 2) ** 0.5)

    def on(
        self,
        place: Place,
        seen: list[int],
        context: Context,
        by: int | None = None,
        unit: float = 1,
    ) -> "TreesTerm":
        """Make the term that splits the features `seen`. It reads `by` in multiples of `unit`."""
        if unknown := sorted(self.priors.keys() - set(SETTINGS)):
            raise ValueError(f"Trees has no setting {unknown[0]!r}. It has {', '.join(SETTINGS)}.")
        predictor, own = context.predictor, context.tree_settings | self.priors
        share = predictor.tree_share * (1 if by is None else VARYING_SHARE)
        count = self.priors.get("num_trees", math.ceil(share * context.tree_settings["num_trees"]))
        check_count("num_trees", count, 1)
        check_choice("sparse", own["sparse"], ("auto", False, True))
        check_choice("leaves", own.get("leaves", "gaussian"), ADDITIVE_LEAVES)
        for name in "k", "scale", "max_scale", "leaf_bound":
            if own.get(name) is not None:
                check_number(name, own[name], *(1e-6, 1e6) if name == "k" else (0, np.inf))

        # Counts have a conjugate update under log-gamma leaves, and a logit under a pair of them.
        form = predictor.form if by is None or predictor.form == GAUSSIAN else GENERAL
        form = GENERAL if form != GAUSSIAN and "leaves" in own else form
        parts, per_unit = 2 if form == LOGISTIC else 1, unit / np.max(np.abs(predictor.unit))
        reach = predictor.reach if by is None else USUAL_K * VARYING_SCALE * predictor.sd
        scale = own["scale"] * per_unit if own.get("scale") else reach / (own["k"] or USUAL_K)
        shares = context.schema.in_order("proportions", own["proportions"], complete=True)
        settings = {name: own[name] for name in SHAPE_SETTINGS + SPARSE_SETTINGS} | {
            "num_trees": -(-int(count) // parts),
            "scale": float(scale / parts**0.5),
            "sample_scale": own["k"] is None and not own.get("scale"),
            "proportions": None if shares is None else np.asarray(shares, float),
            "sparse": shares is None if own["sparse"] == "auto" else own["sparse"],
            "leaves": "log-gamma" if form in (POISSON, LOGISTIC) else own.get("leaves", "gaussian"),
            "leaf_bound": own.get("leaf_bound") and own["leaf_bound"] * per_unit,
        }
        most = own.get("max_scale", predictor.max_scale)
        most = most and float(most / parts**0.5 * (per_unit if "max_scale" in own else 1))
        return TreesTerm(place, settings, tuple(seen), most, parts == 2, by, unit, predictor.sd)


@stored
@dataclass(frozen=True)
class TreesTerm(Term):
    """A forest on some `features`, with the `settings` of `ForestPrior.create`.

    Attributes
    ----------
    is_pair : bool
        Whether it is a second forest less a first.
    by : int or None
        The feature that multiplies it, in multiples of `by_unit`. A constant with the prior
        standard deviation `constant_sd` is then spread over the trees of each draw.
    """

    settings: dict[str, Any]
    features: tuple[int, ...] = ()
    max_scale: float | None = None
    is_pair: bool = False
    by: int | None = None
    by_unit: float = 1.0
    constant_sd: float = 1.0

    @property
    def reads(self) -> Sequence[int]:
        return [] if self.by is None else [self.by]

    @property
    def forest_shape(self) -> tuple[int, ...]:
        return self.place.shape + (2,) * self.is_pair

    def prior(self, net: SplitNet) -> ForestPrior:
        """Make the prior."""
        prior = ForestPrior.create(net, **self.settings).only_on(self.features)
        return prior.with_max_scale(self.max_scale) if self.max_scale else prior

    def check_rows(self, schema: Schema, matrix: np.ndarray) -> None:
        for j in self.reads:
            name = schema.names[j] if j < len(schema.features) else "by"
            refuse_rows(f"Column {name!r} is missing, new or infinite", ~np.isfinite(matrix[:, j]))

    def inputs(self, matrix: Any) -> Arrays:
        if self.by is None:
            return {}
        return {"by": (matrix[:, self.by] / self.by_unit).astype(np.float32)}

    def value(self, draws: Arrays, inputs: Arrays) -> Any:
        sums = draws["sums"]
        sums = sums[..., 1, :] - sums[..., 0, :] if self.is_pair else sums
        return sums * inputs["by"] if inputs else sums

    def block(self, matrix: np.ndarray, bins: Bins, net: SplitNet) -> Any:
        if self.by is None:
            return (PairBlock if self.is_pair else TreesBlock)({}, self.prior(net))
        inputs = {"by": bins.pad_on_host(self.inputs(matrix)["by"])}
        return VaryingBlock(inputs, self.prior(net), np.float32(self.constant_sd))

    def among_groups(self, matrix: np.ndarray, bins: Bins, net: SplitNet, known: np.ndarray) -> Any:
        if self.by is not None or not known[list(self.features)].any():
            return None
        return replace(self.block(matrix, bins, net), is_allowed=known[net.feature_of_column])

    def sample_prior(self, job: Any, net: SplitNet) -> Arrays:
        forests = job.draw_forests(self.prior(net), net, math.prod(self.forest_shape))
        if self.by is not None:
            shifts = job.generator.normal(0, self.constant_sd, len(forests)) / forests.num_trees
            shifts = np.repeat(np.float32(shifts), forests.num_trees + forests.num_splits)
            forests = replace(forests, value=forests.value + shifts)
        return {"forest": forests}
