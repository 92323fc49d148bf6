"""Read what goes with each row besides X and y, in a fit and for new rows alike."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbart.families.base import Family
from jaxbart.families.counts import check_counts
from jaxbart.forest.bins import Bins
from jaxbart.messages import refuse_rows
from jaxbart.tables.cells import level_name
from jaxbart.tables.columns import Column
from jaxbart.tables.inputs import ROUTING, check_vector
from jaxbart.tables.table import Table

NEUTRAL = {"offset": 0, "exposure": 1, "trials": 1}


class ByRow(NamedTuple):
    """A known `(..., row)` part of the first predictor, and the `(row,)` exposures and trials."""

    offset: np.ndarray
    exposure: np.ndarray
    trials: np.ndarray

    @classmethod
    def read(
        cls, family: Family, table: Table, given: dict[str, Any], needs: Sequence[str] = ()
    ) -> "ByRow":
        """Read the `given` arguments. Those that a fit had, its predictions `need`."""
        given = {name: values for name, values in given.items() if values is not None}
        if foreign := sorted(given.keys() - (NEUTRAL.keys() & {"offset", *family.inputs})):
            raise ValueError(f"The {type(family).__name__} family takes no {foreign[0]}.")
        if absent := [name for name in needs if name not in given]:
            name, article = absent[0], "" if absent[0] == "trials" else "an "
            raise ValueError(
                f"The model was fitted with {article}{name}. Pass one here too, or "
                f"{name}={NEUTRAL[name]}. {ROUTING}"
            )
        offset, exposure, trials = (np.full(table.num_rows, 1.0 * x) for x in NEUTRAL.values())
        if not (np.isscalar(known := given.get("offset", 0)) and known == 0):
            offset = family.read_offset(known, table)
        if "exposure" in given:
            exposure = check_vector("exposure", given["exposure"], table)
            refuse_rows("exposure, which is no log, is negative", exposure < 0)
        if "trials" in given:
            trials = check_counts("trials", check_vector("trials", given["trials"], table))
        return cls(offset, exposure, trials)

    @property
    def known(self) -> np.ndarray:
        """All that is known of the first predictor."""
        with np.errstate(divide="ignore"):
            return self.offset + np.log(self.exposure)

    def inputs(self, family: Family, precision: np.ndarray) -> dict[str, np.ndarray]:
        """Give those of the rows' precisions and trials that the `family` has."""
        both = {"precision": precision, "trials": self.trials}
        return {name: values for name, values in both.items() if name in family.inputs}


class Rows(NamedTuple):
    """New rows. The last axis of every array runs over them.

    Attributes
    ----------
    terms : dict of dict
        By term, its inputs. A term with new levels also has a "label" for each row: a number
        that rows of one new level share, or -1 if the level is missing.
    inputs : dict
        The precisions or trials, in the sampler's units.
    offset : ndarray
        A known part of the first predictor, on the link's scale.
    """

    bins: Bins
    terms: dict[str, dict[str, np.ndarray]]
    inputs: dict[str, np.ndarray]
    offset: np.ndarray


def number_labels(column: Column) -> np.ndarray:
    """Give each row a number that depends only on its label; -1 if it is blank."""
    cells, places = column.labels().present()
    names = (level_name(cell).encode(errors="replace") for cell in cells)  # So 1 and " 1" agree.
    return np.array([*map(zlib.crc32, names), -1])[places]
