"""Round a small model's columns up, so that tables of a similar width share compiled code."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxbart.forest.bins import Bins

COLUMN_UNIT = 16
MOST_ROWS = 2**16  # Past this a fit outlasts its compiling, and spare columns only cost memory.


def pad_columns(model: Any) -> Any:
    """Add columns with no cuts to a dataclass's `bins` and `prior`. The posterior is the same."""
    bins, prior = model.bins, model.prior
    if prior.sparse or bins.width > MOST_ROWS:  # The sparse prior depends on the features' number.
        return model
    size = -(-len(bins.codes) // COLUMN_UNIT) * COLUMN_UNIT

    def pad(array: jax.Array, filler: Any = 0) -> jax.Array:
        spare = np.full((size - len(array), *array.shape[1:]), filler, array.dtype)
        return jax.device_put(np.concatenate([array, spare]))

    prior = replace(
        prior,
        log_proportions=pad(prior.log_proportions, -np.inf),
        num_cuts=pad(prior.num_cuts),
        feature_of_column=pad(prior.feature_of_column),
        log_column_share=pad(prior.log_column_share, -np.inf),
        columns_of_feature=jax.device_put(np.zeros((0, 0), np.int32)),  # Only sparse reads it.
    )
    # A leaf with no cut left may be visited through a spare column, which must show its rows.
    codes = np.asarray(bins.codes)
    codes = np.concatenate([codes, np.tile(codes[0] > 0, (size - len(codes), 1))])
    return replace(model, bins=Bins.create(codes, bins.num_rows, bins.accelerated), prior=prior)
