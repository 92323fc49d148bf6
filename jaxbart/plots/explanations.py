"""Plots of what `jaxbart.explain` returns."""

import textwrap
from datetime import date
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from jaxbart.explain.results import Curves, Scores, Selection, Shapley, spell
from jaxbart.explain.trees import Tree

MOST_CURVES = 100
LABEL_WIDTH = 30


def importance(scores: Scores, top: int = 15, level: float = 0.9, ax: Any = None) -> Any:
    """Draw the `top` scores with their intervals. Features that were not selected are grey."""
    table, ax = {k: x[:top] for k, x in scores.to_dict(level).items()}, _axes(ax)
    places, chosen = np.arange(len(table["name"])), table["name"]
    chosen = scores.selected if isinstance(scores, Selection) else chosen
    colours = ["C0" if name in chosen else "0.6" for name in table["name"]]
    if "low" in table:
        ax.hlines(places, table["low"], table["high"], colours)
    ax.scatter(table["mean"], places, c=colours, zorder=3)
    return _list_down(ax, table["name"], scores.quantity)


def dependence(curves: Curves, level: float = 0.9, ax: Any = None) -> Any:
    """Draw a partial dependence with its band, a map of one in two features, or single curves."""
    ax = _axes(ax)
    places = list(map(_place, (ax.xaxis, ax.yaxis), curves.names, curves.grids))
    if len(places) == 2:
        mesh = ax.pcolormesh(*places, curves.mean.T, shading="nearest")
        ax.figure.colorbar(mesh, ax=ax).set_label(curves.quantity, parse_math=False)
        return ax
    if curves.mean.ndim == 2:
        some = curves.mean[:: -(-len(curves.mean) // MOST_CURVES)]
        ax.plot(places[0], some.T, color="C0", linewidth=0.5, alpha=0.4)
        ax.plot(places[0], curves.mean.mean(axis=0), color="black")
    elif _is_ordered(curves.grids[0]):
        ax.fill_between(places[0], *curves.interval(level).T, alpha=0.25, linewidth=0)
        ax.plot(places[0], curves.mean)
    else:
        ax.vlines(places[0], *curves.interval(level).T)
        ax.plot(places[0], curves.mean, "o")
    ax.set_ylabel(curves.quantity, parse_math=False)
    return ax


def shapley(values: Shapley, row: int | None = None, top: int = 15, ax: Any = None) -> Any:
    """Draw the `top` features' values in all rows, or in one `row` with any 90% intervals."""
    shown, ax = values.mean if row is None else values.mean[[row]], _axes(ax)
    order = np.argsort(-np.abs(shown).mean(axis=0), stable=True)[:top]
    places = np.arange(len(order))
    if row is None:
        heights = places + np.random.default_rng(0).uniform(-0.3, 0.3, (len(shown), 1))
        colours = {"cmap": plt.get_cmap("coolwarm").with_extremes(bad="0.3"), "vmin": 0, "vmax": 1}
        dots = ax.scatter(
            shown[:, order], heights, 6, values.ranks[:, order], plotnonfinite=True, **colours
        )
        bar = ax.figure.colorbar(
            dots, ax=ax, label="The feature's value (grey: a label or missing)"
        )
        bar.set_ticks([0, 1], labels=["Low", "High"])
    else:
        ax.barh(places, shown[0, order], color=np.where(shown[0, order] > 0, "C3", "C0"), alpha=0.7)
        if values.draws is not None:
            ax.hlines(places, *values.interval()[row, order].T, "black")
    label = f"Shapley value: {values.quantity}, from {values.base:.4g}"
    return _list_down(ax, [values.names[j] for j in order], label)


def tree(nodes: Tree, ax: Any = None) -> Any:
    """Draw a tree, with the rows that meet a rule on its left."""
    ax, leaves = _axes(ax), [n for n, rule in zip(nodes.node, nodes.rule, strict=True) if not rule]
    across = {node: float(place) for place, node in enumerate(leaves)}
    for node, rule, value in reversed(list(zip(nodes.node, nodes.rule, nodes.value, strict=True))):
        depth = node.bit_length()
        if rule:
            left, right = across[2 * node], across[2 * node + 1]
            across[node] = (left + right) / 2
            ax.plot([left, across[node], right], [depth + 1, depth, depth + 1], color="0.6")
        text = textwrap.fill(rule, LABEL_WIDTH, max_lines=3) if rule else f"{value:+.3g}"
        frame = {"boxstyle": "round", "facecolor": "white" if rule else "lightsteelblue"}
        ax.text(across[node], depth, text, ha="center", va="center", bbox=frame, parse_math=False)
    ax.set(xlim=(-0.6, len(leaves) - 0.4), ylim=(max(nodes.node).bit_length() + 0.4, 0.6))
    ax.set_title("Yes goes left", fontsize="medium")
    ax.set_axis_off()
    return ax


def _axes(ax: Any) -> Any:
    return ax or plt.subplots(layout="constrained")[1]


def _shorten(label: Any) -> str:
    text = "missing" if label is None else str(label)
    return text if len(text) <= 2 * LABEL_WIDTH else text[: 2 * LABEL_WIDTH - 1] + "…"


def _list_down(ax: Any, names: list[Any], label: str) -> Any:
    ax.set_yticks(range(len(names)), [_shorten(spell(name)) for name in names], parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.axvline(0, color="0.5", linewidth=0.6)
    ax.set_xlabel(label, parse_math=False)
    return ax


def _is_ordered(grid: np.ndarray) -> bool:
    is_measured = grid.dtype != object or all(isinstance(x, date) for x in grid)
    return is_measured and len(grid) > 2 and bool(np.all(grid[1:] > grid[:-1]))


def _place(axis: Any, name: str, grid: np.ndarray) -> np.ndarray:
    """Label an axis, and give the places of the grid's values on it."""
    axis.set_label_text(name, parse_math=False)
    places = grid if _is_ordered(grid) else np.arange(len(grid))
    if places is not grid:
        labels = [_shorten(f"{x:g}" if isinstance(x, float) else x) for x in grid]
        axis.set_ticks(places, labels, parse_math=False)
    if axis.axis_name == "x" and grid.dtype == object and sum(len(str(x)) for x in grid) > 50:
        plt.setp(axis.get_ticklabels(), rotation=45, ha="right", rotation_mode="anchor")
    return places
