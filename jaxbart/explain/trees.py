"""One drawn tree, in the user's names and units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbart.explain.subject import loadings, posterior_of
from jaxbart.forest.arguments import check_count
from jaxbart.tables.features import Feature


@dataclass(frozen=True)
class Tree:
    """The columns of a table of nodes, in depth-first order.

    Attributes
    ----------
    node : list of int
        The root is 1. Rows that meet the rule of node `i` go to `2 i`, and others to `2 i + 1`.
    feature, rule : list of str
        None at a leaf. A rule rounds its number to within 1% of the gap between cutpoints.
    cutpoint : list
        The largest value that goes left; None unless the feature is ordered.
    value : list of float
        What a leaf adds to the prediction, on the scale where trees add; NaN at a split.
    """

    node: list[int]
    feature: list[str | None]
    rule: list[str | None]
    cutpoint: list[Any]
    value: list[float]

    def to_dict(self) -> dict[str, list[Any]]:
        """Give the columns by name."""
        return dict(vars(self))

    def __str__(self) -> str:
        lines = []
        for node, rule, value in zip(self.node, self.rule, self.value, strict=True):
            branch = "    " * (node.bit_length() - 2) + ("yes: ", "no:  ")[node % 2] * (node > 1)
            lines.append(branch + (f"{rule}?" if rule else f"{value:+.4g}"))
        return "\n".join(lines)


def tree(model: Any, number: int = 0, *, chain: int = 0, draw: int = 0) -> Tree:
    """Give one tree of one draw of the first forest. The trees of each class follow the last's.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTRegressor, explain
    >>> X = np.repeat([[0.0], [1.0]], 100, axis=0)
    >>> model = BARTRegressor(num_draws=100, random_state=0).fit(X, X[:, 0])
    >>> {explain.tree(model, number).rule[0] for number in range(20)} - {None}
    {'0 <= 0.5'}
    """
    posterior = posterior_of(model)
    if not posterior.main_forests:
        raise ValueError("The first predictor of this model has no trees.")
    forests, signs = posterior.forest(posterior.main_forests[0]), loadings(posterior)[0]
    (num_chains, num_draws) = posterior.shape
    num_trees = forests.num_trees
    per_draw = signs.shape[1]
    check_count("chain", chain, 0, num_chains - 1)
    check_count("draw", draw, 0, num_draws - 1)
    check_count("number", number, 0, per_draw * num_trees - 1)
    index = (chain * num_draws + draw) * per_draw + number // num_trees
    forest, net = forests.take(np.array([index])), posterior.net
    unit = float(np.sum(posterior.calibration.first.unit * signs[:, number // num_trees]))
    (_, slots, owners), is_split = forest.places(), forest.is_split
    is_own = owners == number % num_trees
    leaves = zip(slots[is_own & ~is_split], forest.value[is_own[~is_split]].tolist(), strict=True)
    nodes: dict[int, Any] = {int(slot): (None, None, None, unit * value) for slot, value in leaves}
    for slot, split in zip(slots[is_own & is_split], np.flatnonzero(is_own[is_split]), strict=True):
        j = net.feature_of_column[forest.column[split]]
        codes = net.features[j].codes[forest.column[split] - np.sum(net.feature_of_column < j)]
        rule = _read_rule(posterior.schema.features[j], net.cutpoints[j], codes, forest.cut[split])
        nodes[int(slot)] = *rule, np.nan
    order = sorted(nodes, key=bin)
    return Tree(order, *map(list, zip(*(nodes[slot] for slot in order), strict=True)))


def _read_rule(
    feature: Feature, cutpoints: np.ndarray, codes: np.ndarray, cut: int
) -> tuple[str, str, Any]:
    """Give the feature's name, the rule for going left, and its cutpoint."""
    goes_left, name = codes <= cut, feature.name
    # Missing values are named if there were any in training, when they have a code of their own.
    with_missing = goes_left[-1] and codes[-1] not in codes[:-1]
    (cells,), ending = np.nonzero(goes_left[:-1]), " or missing" * bool(with_missing)
    if not len(cells):
        return name, f"{name} is missing", None
    if len(cells) > len(cutpoints):
        return name, f"{name} is not missing", None
    if feature.kind == "category":
        return name, f"{name} in {{{', '.join(feature.levels[i] for i in cells)}}}{ending}", None
    cutpoint = cutpoints[cells[-1:]]
    (value,) = feature.from_floats(np.floor(cutpoint) if feature.levels else cutpoint)
    text = value
    if feature.kind == "number":
        gaps = np.abs(np.delete(cutpoints, cells[-1]) - value)
        decimals = 2 - int(np.floor(np.log10(gaps.min()))) if len(gaps) else 300
        text = f"{round(value, decimals):.15g}"
    return name, f"{name} <= {text}{ending}", value
