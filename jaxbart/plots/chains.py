"""Plots of a fit's chains.

`name` is a key of the model's `traces_` or `records_`, and `index` picks one of its elements.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter
from scipy.stats import rankdata

from jaxbart import convergence
from jaxbart.forest.arguments import check_choice

MOST_LINES = 16
NUM_RANK_BINS = 20
NUM_WINDOWS, WINDOW_DRAWS = 16, 50


def traces(model: Any, name: str = "log_likelihood", index: int = 0, ax: Any = None) -> Any:
    """Draw one line for each of the first 16 chains."""
    draws, ax = _draws(model, name), ax or plt.subplots(layout="constrained")[1]
    ax.plot(model.sweeps_, draws[:MOST_LINES, :, index].T, linewidth=0.6, alpha=0.8)
    ax.set_xlabel("Sweep")
    ax.set_ylabel(_label(name, index, draws), parse_math=False)
    return ax


def ranks(model: Any, name: str = "log_likelihood", index: int = 0, ax: Any = None) -> Any:
    """Show where each chain's draws rank among those of all chains. Agreement looks even."""
    draws, ax = _draws(model, name), ax or plt.subplots(layout="constrained")[1]
    shares = (rankdata(draws[..., index]).reshape(draws.shape[:2]) - 0.5) / draws[..., 0].size
    heights = [np.histogram(chain, NUM_RANK_BINS, (0, 1), density=True)[0] for chain in shares]
    extent = 0, 1, len(draws) - 0.5, -0.5
    image = ax.imshow(heights, "RdBu_r", vmin=0, vmax=2, aspect="auto", extent=extent)
    ax.figure.colorbar(image, ax=ax, extend="max", label="Draws over their even share")
    ax.yaxis.get_major_locator().set_params(integer=True)
    ax.set_xlabel(f"Rank of {_label(name, index, draws)}, as a share", parse_math=False)
    ax.set_ylabel("Chain")
    return ax


def rhat_by_sweeps(model: Any, name: str = "f", ax: Any = None, **style: Any) -> Any:
    """Draw the median R-hat over the elements, and a band from their 10% to their 90% quantile.

    The value at a sweep comes from up to 50 draws of the second half of the run until then.
    `style` goes to the line.
    """
    draws, sweeps = _draws(model, name), model.sweeps_
    if len(sweeps) < (least := 4 * convergence.LEAST_DRAWS):
        raise ValueError(f"This plot needs {least} draws per chain or more; got {len(sweeps)}.")
    size = int(np.clip(len(sweeps) // 64, convergence.LEAST_DRAWS, WINDOW_DRAWS))
    lasts = np.unique(np.geomspace(2 * size, len(sweeps), NUM_WINDOWS).round().astype(int)) - 1
    firsts = np.searchsorted(sweeps, sweeps[lasts] / 2)
    windows = np.linspace(firsts, lasts, size).round().astype(int)
    low, median, high = np.nanquantile(convergence.rhat(draws[:, windows]), [0.1, 0.5, 0.9], axis=1)

    ax = ax or plt.subplots(layout="constrained")[1]
    (line,) = ax.semilogx(sweeps[lasts], median, **style)
    ax.fill_between(sweeps[lasts], low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.axhline(1, color="0.5", linewidth=0.6)
    ax.set_xlabel("Sweeps")
    ax.set_ylabel(f"R-hat of {name}", parse_math=False)
    return ax


def _draws(model: Any, name: str) -> np.ndarray:
    known = model.traces_ | model.records_
    check_choice("name", name, list(known))
    return known[name].reshape(*known[name].shape[:2], -1)


def _label(name: str, index: int, draws: np.ndarray) -> str:
    return name if draws.shape[2] == 1 else f"{name}[{index}]"
