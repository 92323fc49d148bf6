"""Turn a user's rows, outcomes and weights into float64 arrays, or say what is wrong."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d, validate_data


def check_rows(estimator: BaseEstimator, X: Any, *, reset: bool) -> np.ndarray:
    """Give `X` as a matrix with NaN where missing; `reset` learns the number and names."""
    return validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")


def check_outcome(y: Any, num_rows: int) -> np.ndarray:
    """Give `y` as a finite vector. A single column counts as one."""
    if y is None:
        raise ValueError("BARTRegressor requires y to be passed, but the target y is None.")
    return _finite_vector("y", column_or_1d(_as_floats("y", y), warn=True), num_rows)


def check_weights(weights: Any, num_rows: int) -> np.ndarray:
    """Give `sample_weight` as a finite vector with no negative entry; ones if it is None."""
    if weights is None or np.isscalar(weights):
        weights = np.full(num_rows, 1.0 if weights is None else weights)
    weights = _finite_vector("sample_weight", _as_floats("sample_weight", weights), num_rows)
    refuse_rows("sample_weight is negative", weights < 0)
    return weights


def refuse_rows(fault: str, is_bad: np.ndarray) -> None:
    """Raise an error that lists the rows with a `fault`, if there are any."""
    (rows,) = np.nonzero(is_bad)
    if len(rows):
        listed = ", ".join(map(str, rows[:10])) + (", ..." if len(rows) > 10 else "")
        raise ValueError(
            f"{fault} in {len(rows)} of {len(is_bad)} rows (counting from 0: {listed}). "
            "Correct or drop them."
        )


def _as_floats(name: str, values: Any) -> np.ndarray:
    try:
        return check_array(values, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
    except ValueError as error:
        raise ValueError(f"{name} must hold one number per row: {error}") from None


def _finite_vector(name: str, values: np.ndarray, num_rows: int) -> np.ndarray:
    if values.shape != (num_rows,):
        raise ValueError(f"X has {num_rows} rows, but {name} has shape {values.shape}.")
    refuse_rows(f"{name} is NaN or infinity", ~np.isfinite(values))
    return values
