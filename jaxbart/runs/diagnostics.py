"""The report on a fit's chains: a table, a verdict and what to change."""

import textwrap
from dataclasses import dataclass

import numpy as np

from jaxbart import convergence
from jaxbart.chains.draws import ForestDraws
from jaxbart.forest.sweep import StepInfo
from jaxbart.runs.runs import Run, drift
from jaxbart.runs.verdict import MISLEADING_ERROR, MORE_DRAWS, find_faults

GOOD_RHAT, GOOD_ERROR = 1.01, 0.1
UNSETTLED_DRIFT = 1.0  # Of the log-likelihood between halves, in standard deviations.
CROWDED_DEPTH = 0.05  # The share of trees at the limit past which it shapes the fit.
MEASURED_FORESTS = 200


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """The figures of `diagnostics()`. `str` gives the report.

    Attributes
    ----------
    statistics : dict of dict of ndarray
        By quantity, its "rhat", "ess_bulk", "ess_tail" and "error_share", with one entry per
        element. Forked chains add "nested_rhat".
    error : float
        The Monte Carlo error of the mean of f over its posterior sd, pooled over the rows.
    acceptance : dict of float
        By move, the share of its chances that were taken after warm-up.
    mean_leaves, most_leaves, depth_limit_share : float
        Of the trees.
    verdict : {"good", "usable", "unreliable"}
    advice : list of str
    """

    heading: str
    statistics: dict[str, dict[str, np.ndarray]]
    error: float
    acceptance: dict[str, float]
    mean_leaves: float
    most_leaves: int
    depth_limit_share: float
    verdict: str
    advice: list[str]

    def __repr__(self) -> str:
        return f"Diagnostics(verdict={self.verdict!r}, error={self.error:.3f}, ...)"

    def __str__(self) -> str:
        names = [name for name in COLUMNS if name in self.statistics["f"]]
        rows = [["", *(COLUMNS[name][0] for name in names)]]
        for quantity, values in self.statistics.items():
            size = values["rhat"].size
            labels = [f"{quantity}, median of {size:,}", f"{quantity}, worst"]
            for is_worst, label in enumerate(labels if size > 1 else [quantity]):
                rows.append([label, *(_cell(name, values[name], is_worst) for name in names)])
        width = max(len(row[0]) for row in rows)
        rates = (f"{move} {share:.0%}" for move, share in self.acceptance.items())
        meaning = MEANINGS[self.verdict].format(f"{self.error:.{int(self.error < 0.01)}%}")
        of_trees = [
            f"Accepted: {', '.join(rates)}",
            f"Trees: {self.mean_leaves:.1f} leaves on average, {self.most_leaves} at most; "
            f"{self.depth_limit_share:.1%} at the depth limit",
        ]
        lines = [
            self.heading,
            *(f"{row[0]:<{width}}" + "".join(f"{x:>10}" for x in row[1:]) for row in rows),
            *(of_trees if self.acceptance else []),
            textwrap.fill(" ".join([f"Verdict: {self.verdict}.", meaning, *self.advice]), 88),
        ]
        return "\n".join(lines)


# The heading, the format, and whether a high value is bad.
COLUMNS = {
    "rhat": ("R-hat", "{:.3f}", True),
    "nested_rhat": ("nested", "{:.3f}", True),
    "ess_bulk": ("bulk ESS", "{:,.0f}", False),
    "ess_tail": ("tail ESS", "{:,.0f}", False),
    "error_share": ("error/sd", "{:.2f}", True),
}
MEANINGS = {
    "good": "The chains agree, and Monte Carlo error moves f by about {} of its posterior sd.",
    "usable": "The chains differ in detail. Together they fix f to about {} of its posterior "
    "sd, which serves for means and intervals.",
    "unreliable": "Do not trust its means or intervals.",
}


def _cell(name: str, values: np.ndarray, is_worst: int) -> str:
    _, form, high_is_bad = COLUMNS[name]
    values = values[~np.isnan(values)]
    share = float(high_is_bad) if is_worst else 0.5
    return form.format(np.quantile(values, share, method="nearest")) if values.size else "-"


def diagnose(run: Run, forests: ForestDraws | None, max_depth: int, f: np.ndarray) -> Diagnostics:
    """Report on `run`, with `f` of shape `(chain, draw, row, ...)`, and on its main `forests`."""
    (num_chains, num_draws), error = run.shape, run.error(f)
    if num_draws < convergence.LEAST_DRAWS:
        raise ValueError(
            f"diagnostics() needs {convergence.LEAST_DRAWS} draws per chain or more; got "
            f"{num_draws}. For fewer, pass traces_ to jaxbart.convergence.nested_rhat."
        )
    scalars = run.shown_traces() | {"f": f}
    if "typical_sigma" in scalars:
        del scalars["sigma"]  # The data cannot tell it from the level of the precision's forest.
    statistics = _summarize(scalars, run)

    forests = forests or next(iter(run.snapshot.forests.values()), ForestDraws.zero())
    chosen = np.unique(np.linspace(0, len(forests) - 1, MEASURED_FORESTS).astype(int))
    leaves, depths = forests.take(chosen).tree_sizes()
    at_limit = float(np.mean(depths == max_depth))

    faults, verdict = find_faults(run, f), "usable"
    advice = [sentence for fault in faults for sentence in fault]
    rhats = statistics["f"].get("nested_rhat", statistics["f"]["rhat"])
    if faults:
        verdict = "unreliable"
    elif error <= GOOD_ERROR and np.median(np.nan_to_num(rhats, nan=1)) <= GOOD_RHAT:
        verdict = "good"
    if max(drift(scalars["log_likelihood"]) / UNSETTLED_DRIFT, drift(f) / MISLEADING_ERROR / 2) > 1:
        longer = 2 * run.num_sweeps
        advice.append(f"The chains are still drifting: raise num_warmup to {longer:,} or more.")
    lacks_only_draws = all(fault.remedy == MORE_DRAWS for fault in faults)
    if error > GOOD_ERROR and lacks_only_draws:
        who = "the forked model's num_chains" if run.is_forked else "num_chains"
        advice.append(f"To halve the error, raise {who} to {4 * run.num_groups}.")
    if verdict != "good" and lacks_only_draws:
        advice.append("To bring the chains closer, raise thin and num_warmup.")
    if at_limit > CROWDED_DEPTH:
        advice.append(f"Raise max_depth above {max_depth}, unless the limit is meant.")

    heading = (
        f"Chains: {num_chains:,}, each of {num_draws:,} draws (thin {run.thin:,}) after "
        f"{run.num_warmup:,} sweeps of warm-up"
    )
    if run.starts:
        heading += f", restarted to find the signal ({len(set(run.starts))} independent starts)"
    sizes = float(leaves.mean()), int(leaves.max()), at_limit
    return Diagnostics(heading, statistics, error, _acceptance(run), *sizes, verdict, advice)


def _summarize(quantities: dict[str, np.ndarray], run: Run) -> dict[str, dict[str, np.ndarray]]:
    """Join the quantities, so that one program serves them all."""
    joined = np.concatenate([x.reshape(*run.shape, -1) for x in quantities.values()], axis=2)
    results = convergence.summarize(joined)._asdict()
    if run.is_forked and run.num_groups > 1:
        results["nested_rhat"] = convergence.nested_rhat(joined, run.num_groups)
    ends = np.cumsum([0, *(x[0, 0].size for x in quantities.values())])
    return {
        quantity: {
            name: np.asarray(values, float)[low:high].reshape(x.shape[2:])
            for name, values in results.items()
        }
        for (quantity, x), low, high in zip(quantities.items(), ends[:-1], ends[1:], strict=True)
        if quantity != "sigma" or np.ptp(x)
    }


def _acceptance(run: Run) -> dict[str, float]:
    steps = np.diff(run.traces["move_totals"], axis=1)  # These wrap around as the totals do.
    moves = StepInfo(*steps.sum(axis=(0, 1), dtype=np.int64).tolist())
    pairs = {
        "grow": (moves.grows, moves.leaf_visits),
        "prune": (moves.prunes, moves.twig_visits),
        "twig shift": (moves.twig_shifts, moves.twig_visits),
        "inner shift": (moves.inner_shifts, moves.inner_visits),
    }
    return {move: float(taken / chances) for move, (taken, chances) in pairs.items() if chances}
