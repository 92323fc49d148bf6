"""Notice rows at the foot of a spreadsheet that are not observations."""

from collections.abc import Sequence

import numpy as np

from jaxbart.messages import list_some, warn
from jaxbart.tables.features import Feature

LEAST_ROWS = 10  # In a shorter table, chance could make a row look like a footer.


def warn_of_footer(features: Sequence[Feature], matrix: np.ndarray) -> None:
    """Warn if the training rows end in a row of totals, or in empty rows."""
    if len(matrix) <= LEAST_ROWS:
        return
    totals = [f.name for f, x in zip(features, matrix.T, strict=True) if _ends_in_total(f, x)]
    if totals:
        warn(
            f"The last row of X is the sum of the others in {list_some(map(repr, totals))}. If it "
            "is a row of totals, drop it."
        )
    if len(features) > 1 and np.isnan(matrix[-1]).all():
        is_missing = np.isnan(matrix)
        num_rows = len(matrix) - int(np.argmin(is_missing.all(axis=1)[::-1]))
        if not is_missing[:num_rows].any(axis=0).all():  # Some column has no other gap.
            warn(
                f"X is empty from row {num_rows:,} to its end, counting from 0. If those rows are "
                'not observations, drop them, as with dropna(how="all").'
            )


def _ends_in_total(feature: Feature, values: np.ndarray) -> bool:
    extent, last = feature.extent, values[-1]
    if feature.kind != "number" or not extent or not last or last not in (extent.low, extent.high):
        return False
    shares = values[:-1][np.isfinite(values[:-1])] / last
    return bool(np.count_nonzero(shares) >= LEAST_ROWS and abs(shares.sum() - 1) < 1e-4)
