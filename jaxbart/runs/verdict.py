"""What makes a fit unreliable. Only a lack of draws is cured by more chains."""

from typing import NamedTuple

import numpy as np

from jaxbart.runs.runs import Run, rescale

MISLEADING_ERROR = 0.36  # Past this, an interval meant to hold 90% holds under 85%.
LAG = 0.25  # In log-likelihood per observation, or in the log of sigma, which is much the same.
LAG_SDS = 3.0  # The part of a lag that is put down to chance, in a chain's own sds.
APART = 0.95  # The share of the variance of f that lies between the chains.
LIKENESS, LIKENESS_Z = 0.03, 5.0
BIAS_SHARE, BIAS_Z = 0.05, 3.5
MORE_DRAWS = "Run more chains or longer ones."


class Fault(NamedTuple):
    """What is wrong and what to try, each as a sentence."""

    cause: str
    remedy: str


def lags(run: Run) -> np.ndarray:
    """Give how much worse than the best one each chain fits, beyond chance."""
    noises = [name for name in ("typical_sigma", "sigma") if name in run.traces]
    fits = [-np.log(run.traces[name], dtype=float) for name in noises[:1]]
    if run.num_observations:
        fits.append(run.traces["log_likelihood"].astype(float) / run.num_observations)
    found = np.zeros(run.shape[0])
    for draws in fits if run.shape[1] > 1 else []:
        # A chain that came upon the signal only while draws were kept lags in its first half.
        halves = np.array([half.mean(axis=1) for half in np.array_split(draws, 2, axis=1)])
        chance = LAG_SDS * np.median(draws.std(axis=1, ddof=1))
        found = np.maximum(found, halves.max() - halves.min(axis=0) - chance)
    return found


def share_between(f: np.ndarray) -> float:
    """Give the share of the variance of `(chain, draw, ...)` draws that lies between chains."""
    if min(f.shape[:2]) < 2:
        return 0.0
    f = rescale(f)
    between, within = f.mean(axis=1).var(axis=0, ddof=1).mean(), f.var(axis=1, ddof=1).mean()
    return float(between / (between + within)) if between else 0.0


def misses_a_pattern(run: Run) -> bool:
    """Say whether the residuals of neighbouring rows are alike."""
    return run.misfit.likeness_z > LIKENESS_Z and run.misfit.likeness > LIKENESS


def find_faults(run: Run, f: np.ndarray | None = None) -> list[Fault]:
    """Judge `run`, with the draws `f` in place of those that it traced."""
    f, faults, misfit = run.traces["f"] if f is None else f, [], run.misfit
    longer = f"Raise num_warmup to {2 * run.num_sweeps:,} or more"
    if num_lagging := np.sum(lags(run) > LAG):
        cause = f"The chains disagree: {num_lagging} of {run.shape[0]} fit the data clearly worse"
        if "sigma" in run.traces and np.ptp(run.trace("sigma")):
            sigmas = run.trace("typical_sigma" if "typical_sigma" in run.traces else "sigma")
            low, high = np.sort(sigmas.mean(axis=1))[[0, -1]]
            cause += f", and their sigmas differ by a factor of {high / low:.1f}"
        faults.append(Fault(f"{cause}.", f"{longer}. More chains will not help."))
    elif (share := share_between(f)) > APART:
        cause = f"The chains disagree: {share:.0%} of the variance of f lies between them."
        faults.append(Fault(cause, f"{longer}, and raise thin. More chains will not help."))
    if misses_a_pattern(run):
        faults.append(
            Fault(
                "The fit misses a pattern: the residuals of neighbouring rows are alike "
                f"(z = {misfit.likeness_z:.0f}), so intervals for f are too narrow.",
                "If the pattern is fine or involves many features, try split_decay=1, a longer "
                "warm-up, or a feature that describes it. If rows are repeated or come in groups, "
                "drop the repeats or model the groups.",
            )
        )
    if misfit.bias_z > BIAS_Z and misfit.bias_share > BIAS_SHARE:
        size = abs(misfit.bias) * np.max(run.units.get("residuals", (0, 1))[1])
        faults.append(
            Fault(
                f"The fitted mean lies {size:.3g} {'below' if misfit.bias > 0 else 'above'} the "
                f"mean of the data (z = {misfit.bias_z:.0f}).",
                "The noise may be too skewed for this model: try the log of y, or another family. "
                "If you set the offset or the priors, check them.",
            )
        )
    if not faults and (error := run.error(f)) > MISLEADING_ERROR:
        cause = f"The Monte Carlo error of f is {error:.0%} of its posterior sd, which is enough"
        faults.append(Fault(f"{cause} to mislead.", MORE_DRAWS))
    return faults
