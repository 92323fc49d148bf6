"""Choose features by a permutation test, after Bleich, Kapelner, George and Jensen (2014).

They compare shares of splits. Those add up to 1, so one strong feature hides the others.
"""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import shuffle

from jaxbart.explain.results import Selection
from jaxbart.explain.shapley import shapley_values
from jaxbart.explain.subject import posterior_of, scores_of
from jaxbart.forest.arguments import check_number
from jaxbart.tables.inputs import check_seed
from jaxbart.tables.table import read_table

# A small, short fit. Any fixed recipe makes a valid test.
PROBE: dict[str, Any] = {"num_trees": 20, "num_effect_trees": 20, "sparse": False, "k": 2.0}
PROBE |= {"num_chains": 4, "num_warmup": 250, "num_draws": 10, "thin": 25, "progress": False}
PROBE |= {"concentration": None, "concentration_decay": 1.0, "start": "roots", "prior_only": False}
PROBE |= dict.fromkeys(["record", "target_error", "max_seconds", "checkpoint"])
PROBE |= {"keep_forests": True, "warm_start": False}


def select_features(
    model: Any, X: Any, y: Any, *, risk: float = 0.05, random_state: Any = 0, **by_row: Any
) -> Selection:
    """Select the features that move the prediction more than any does when `X` is shuffled.

    It fits a small copy of `model` `2 / risk` times. If `X` has no bearing on the other
    arguments, the chance of selecting anything is at most `risk`, exactly.

    Parameters
    ----------
    model : an estimator, fitted or not
    X, y, **by_row
        As for its `fit`.
    risk : float
        From 0.001 to 0.5.
    random_state : int, Generator or RandomState

    Returns
    -------
    Selection
    """
    check_number("risk", risk, 0.001, 0.5, closed=True)
    settings = {name: value for name, value in PROBE.items() if name in model.get_params()}
    probe, sizes = clone(model).set_params(**settings), list[np.ndarray]()
    seeds = check_seed(random_state).integers(2**32, size=(math.ceil(2 / risk), 2))
    table = read_table(X)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for of_rows, of_chains in seeds:
            order = shuffle(np.arange(table.num_rows), random_state=of_rows)
            rows = table.take(order) if sizes else table
            probe.set_params(random_state=of_chains).fit(rows, y, **by_row)
            values = (
                shapley_values(probe, table, of_class=c).mean
                for c in scores_of(posterior_of(probe))
            )
            sizes.append(np.sqrt(np.mean([np.mean(x**2, axis=0) for x in values], axis=0)))

    names = probe.posterior_.schema.names
    p_values = np.mean(np.max(sizes, axis=1, keepdims=True) >= sizes[0], axis=0)
    selected = [name for name, p in zip(names, p_values, strict=True) if p <= risk]
    return Selection(sizes[0], None, "Root mean square Shapley value", names, p_values, selected)
