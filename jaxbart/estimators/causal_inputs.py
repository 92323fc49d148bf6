"""Read the treatment, the propensity and the outcome of a study, or say what is wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jaxbart.estimators.calibration import Units
from jaxbart.messages import list_some, refuse_rows
from jaxbart.models.regression import LEAST_SIGMA
from jaxbart.tables.cells import measure
from jaxbart.tables.columns import Column, Labels
from jaxbart.tables.inputs import ROUTING, check_vector, read_outcome, to_numbers
from jaxbart.tables.labels import check_labels, find_classes, number_labels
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


@dataclass(frozen=True)
class Outcome:
    """Numbers and no classes; or for a binary outcome, signs and its two classes in their order."""

    values: np.ndarray
    classes: np.ndarray
    units: Units

    @classmethod
    def read(cls, y: Any, table: Table, kind: str, earlier: np.ndarray | None = None) -> "Outcome":
        """Read `y` as the setting `outcome` says. Labels keep the order of `earlier` classes."""
        values, classes = _values_and_classes(read_outcome(y, table), kind, earlier)
        ones = np.ones(len(values))
        units = Units(0, 1, 1) if len(classes) else Units.create(values, ones, None, None)
        return cls(values, classes, units)

    @property
    def is_binary(self) -> bool:
        """Whether there are classes."""
        return len(self.classes) > 0

    @property
    def target(self) -> np.ndarray:
        """The values as the sampler sees them."""
        return (self.values - self.units.offset) / self.units.spread

    @property
    def sd(self) -> float:
        """That of the target, or of the probit's noise."""
        return 1.0 if self.is_binary else max(float(self.target.std()), LEAST_SIGMA)

    @property
    def probit_offset(self) -> float | None:
        """The probit of the second class's share."""
        return float(special.ndtri(np.mean(self.values > 0))) if self.is_binary else None

    @property
    def offset_and_spread(self) -> tuple[float, float]:
        """What takes the target's mean, or the second class's chance, to the user's units."""
        if self.is_binary and self.classes.dtype == float:
            return float(self.classes[0]), float(np.ptp(self.classes))
        return self.units.offset, self.units.spread

    def of_traces(self) -> dict[str, tuple[float, float]]:
        """Give the shift and scale of each trace, where f is the effect."""
        usual = {} if self.is_binary else self.units.of_traces(np.ones(len(self.values)), None)
        return usual | dict.fromkeys(["f", "mean_f"], (0, self.units.spread))


def _values_and_classes(
    y: Column, kind: str, earlier: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    try:
        numbers = to_numbers("y", y)
    except ValueError as error:
        cells = y.present()[0] if isinstance(y, Labels) else []
        if kind == "continuous" or all(map(measure, cells)):
            raise
        if len(cells) != 2:
            raise ValueError(
                f"{error} A y of labels must have two values, and this has {len(cells)}: "
                f"{list_some(map(repr, cells))}."
            ) from None
        classes, index = number_labels(check_labels(y), earlier=earlier)
        return 2.0 * index - 1, classes
    classes = np.unique(numbers)
    if kind == "binary" and len(classes) != 2:
        raise ValueError(f'outcome="binary" takes two values, but y has {len(classes)}.')
    if kind == "continuous" or len(classes) != 2:
        return numbers, classes[:0]
    return np.where(numbers == classes[1], 1.0, -1.0), classes


def as_signs(y: Any, table: Table, classes: np.ndarray) -> np.ndarray:
    """Give 1 for the second of the `classes`, and -1 for the first."""
    index = find_classes(read_outcome(y, table), classes)
    signs = 1.0 * (index == 1) - (index == 0)
    refuse_rows("y holds a value that the fit never saw", signs == 0)
    return signs
