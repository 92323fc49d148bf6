"""Read the treatment, the propensity and the outcome of a study, or say what is wrong."""

from typing import Any

import numpy as np

from jaxbart.messages import list_some, refuse_rows
from jaxbart.tables.cells import measure
from jaxbart.tables.columns import Column, Labels
from jaxbart.tables.inputs import ROUTING, check_outcome, check_vector, to_numbers
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table


def check_treatment(treatment: Any, table: Table) -> np.ndarray:
    """Give 0 or 1 for each row. Which of two other labels means treated, only the user knows."""
    remedy = 'Pass 1 or True for treated rows and 0 or False for the others, as in arm == "drug".'
    if treatment is None:
        raise ValueError(f"This needs the argument treatment. {remedy} {ROUTING}")
    column = table.argument("treatment", treatment)
    try:
        values = to_numbers("treatment", column)
        refuse_rows("treatment is neither 0 nor 1", (values != 0) & (values != 1))
    except ValueError as error:
        raise ValueError(f"{error} {remedy}") from None
    return values


def check_propensity(propensity: Any, table: Table) -> np.ndarray:
    """Give a chance for each row."""
    values = check_vector("propensity", propensity, table)
    refuse_rows("propensity is no chance from 0 to 1", (values < 0) | (values > 1))
    return values


def check_overlap(schema: Schema, X: np.ndarray, treatment: np.ndarray) -> None:
    """Refuse data in which no treated row is like an untreated one."""
    if not np.ptp(treatment):
        raise ValueError(
            f"treatment is {treatment[0]:g} for all {len(X)} sample(s). It takes both arms."
        )
    for feature, values in zip(schema.features, X.T, strict=True):
        treated, control = (np.unique(values[treatment == arm]) for arm in (1, 0))
        if len(treated) == len(control) == 1 and not np.array_equal(treated, control, True):
            raise ValueError(
                f"Column {feature.name!r} of X gives the treatment away, so the arms cannot be "
                "compared. Drop it from X."
            )


def is_binary(y: Column, kind: str) -> bool:
    """Say whether `y` has two classes, under the setting `outcome`."""
    try:
        count = len(np.unique(to_numbers("y", y)))
    except ValueError as error:
        cells = y.present()[0] if isinstance(y, Labels) else []
        if kind == "continuous" or all(map(measure, cells)):
            raise
        if len(cells) != 2:
            raise ValueError(
                f"{error} A y of labels must have two values, and this has {len(cells)}: "
                f"{list_some(map(repr, cells))}."
            ) from None
        return True
    if kind == "binary" and count != 2:
        raise ValueError(f'outcome="binary" takes two values, but y has {count}.')
    return kind != "continuous" and count == 2


def read_binary(y: Any, table: Table) -> tuple[Any, np.ndarray | None]:
    """Give a binary `y` as labels, and if it holds numbers, those two in order."""
    try:
        numbers, labels = np.unique(check_outcome(y, table), return_inverse=True)
    except ValueError:
        return y, None
    return labels, numbers
