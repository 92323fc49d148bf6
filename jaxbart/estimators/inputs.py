"""Turn a user's outcomes, weights, offsets and seeds into NumPy's forms, or say what is wrong."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from jaxbart.estimators.cells import is_missing
from jaxbart.estimators.limits import REPEAT_LIMIT
from jaxbart.estimators.tables import unmask
from jaxbart.forest.arguments import check_count, check_number


def require_outcome(y: Any) -> None:
    """Refuse a `y` that is absent or a single value."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if np.isscalar(y):
        raise ValueError(f"y must hold one value per row; got {y!r}.")


def check_weights(weights: Any, num_rows: int) -> np.ndarray:
    """Give `sample_weight` as a finite vector with no negative entry; ones if it is None."""
    weights = check_vector("sample_weight", 1.0 if weights is None else weights, num_rows)
    refuse_rows("sample_weight is negative", weights < 0)
    return weights


def rows_with_weight(weights: Any, num_rows: int) -> tuple[np.ndarray | slice, np.ndarray]:
    """Give an index of the rows whose `sample_weight` is not zero, and their weights."""
    weights = check_weights(weights, num_rows)
    if not weights.any():
        raise ValueError("sample_weight is zero for all rows, so there is nothing to fit.")
    rows = slice(None) if weights.all() else weights > 0
    return rows, weights[rows]


def check_repeats(weights: Any, num_rows: int) -> tuple[np.ndarray | slice, np.ndarray]:
    """Do as `rows_with_weight`, for weights that count how often each row was observed."""
    rows, weights = rows_with_weight(weights, num_rows)
    check_number("The sum of sample_weight", weights.sum(), 1e-3, REPEAT_LIMIT)
    if weights.mean() < 0.1:
        warnings.warn(
            f"sample_weight counts repeats, so these {len(weights):,} rows weigh as much as "
            f"{weights.sum():.3g} observations. Give relative weights a mean of 1.",
            UserWarning,
            stacklevel=3,
        )
    return rows, weights


def check_noise_scale(weights: Any, num_rows: int) -> np.ndarray:
    """Give the noise standard deviations of new observations with `weights`, in units of sigma."""
    weights = check_weights(weights, num_rows)
    refuse_rows("A new observation has no finite variance: sample_weight is zero", weights == 0)
    return weights**-0.5


def check_seed(random_state: Any) -> np.random.Generator:
    """Give a generator from None, an integer or a NumPy generator of either kind."""
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        check_count("random_state", random_state, 0)
    return np.random.default_rng(random_state)


def check_vector(name: str, values: Any, num_rows: int) -> np.ndarray:
    """Give one finite float64 per row, from a vector, a single column or a scalar."""
    try:
        values = np.full(num_rows, values) if np.isscalar(values) else np.asarray(unmask(values))
        if values.dtype == object:
            missing = np.reshape([is_missing(cell) for cell in values.flat], values.shape)
            values = np.where(missing, np.nan, values)
        if values.dtype.kind in "mM":
            raise ValueError("it holds dates or durations.")
        values = check_array(values, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold one number per row: {error}") from None
    if values.shape not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f"X has {num_rows} rows, but {name} has shape {values.shape}.")
    if values.ndim == 2:
        values = column_or_1d(values, warn=name == "y")
    refuse_rows(f"{name} is NaN or infinity", ~np.isfinite(values))
    return values


def refuse_rows(fault: str, is_bad: np.ndarray) -> None:
    """Raise an error that lists the rows with a `fault`, if there are any."""
    (rows,) = np.nonzero(is_bad)
    if len(rows):
        listed = ", ".join(map(str, rows[:10])) + (", ..." if len(rows) > 10 else "")
        raise ValueError(
            f"{fault} in {len(rows)} of {len(is_bad)} rows (counting from 0: {listed}). "
            "Correct or drop them."
        )
