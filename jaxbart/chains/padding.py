"""Round a small model's columns up, so that tables of a similar width share compiled code."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.pytrees import list_parts, map_parts

COLUMN_UNIT = 16
MOST_ROWS = 2**16  # Past this a fit outlasts its compiling, and spare columns only cost memory.


def pad_columns(model: Any) -> Any:
    """Add columns with no cuts to the host bins and priors in a pytree, which keep their law."""
    if any(bins.width > MOST_ROWS for bins in list_parts(Bins, model)):
        return model
    return map_parts(ForestPrior, _pad_prior, map_parts(Bins, _pad_bins, model))


def _pad_bins(bins: Bins) -> Bins:
    # A leaf with no cut left may be visited through a spare column, which must show its rows.
    codes = bins.codes
    codes = np.concatenate([codes, np.tile(codes[0] > 0, (-len(codes) % COLUMN_UNIT, 1))])
    return replace(bins, codes=codes)


def _pad_prior(prior: ForestPrior) -> ForestPrior:
    size = -(-len(prior.num_cuts) // COLUMN_UNIT) * COLUMN_UNIT

    def pad(array: Any, filler: float = 0) -> Any:
        return np.pad(array, (0, size - len(array)), constant_values=filler)

    # Only the sparse prior reads these. An index past the end stands for no column.
    columns: Any = np.array(prior.columns_of_feature)
    columns[columns == len(prior.num_cuts)] = size
    spare = [(0, -len(columns) % COLUMN_UNIT), (0, size - columns.shape[1])]
    columns = np.pad(columns, spare, constant_values=size)
    return replace(
        prior,
        log_proportions=pad(prior.log_proportions, -np.inf),
        num_cuts=pad(prior.num_cuts),
        feature_of_column=pad(prior.feature_of_column),
        log_column_share=pad(prior.log_column_share, -np.inf),
        columns_of_feature=columns,
    )
