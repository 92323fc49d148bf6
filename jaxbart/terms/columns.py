"""Turn features into the standardised columns that coefficients and slopes multiply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbart.families.calibration import by_entry
from jaxbart.files.codec import stored
from jaxbart.files.integrity import check_array
from jaxbart.forest.arguments import check_count, namespace
from jaxbart.hosts import Hosts
from jaxbart.limits import check_memory
from jaxbart.messages import refuse_rows
from jaxbart.tables.schema import Schema


@stored
@dataclass(frozen=True)
class Columns:
    """Each column is `(x - centre) / unit`. All four arrays are `(column,)`.

    `x` is the feature itself where `levels` is -1, and otherwise whether it has that level. The
    first level of a category has no column.
    """

    features: np.ndarray
    levels: np.ndarray
    centres: np.ndarray
    units: np.ndarray

    @classmethod
    def learn(
        cls, schema: Schema, X: np.ndarray, chosen: Sequence[int], hosts: Hosts, limit: int
    ) -> "Columns":
        """Standardise the `chosen` features, which may make up to `limit` columns."""
        pairs = [(j, k) for j in chosen for k in range(1, len(schema.features[j].levels)) or [-1]]
        check_count(
            "The number of slopes, with one for each level but the first,", len(pairs), 0, limit
        )
        check_memory(24 * len(pairs) * len(X), "The columns with slopes", "Use fewer.")
        features, levels = np.array(pairs, int).reshape(-1, 2).T
        raw = cls(features, levels, np.zeros(len(pairs)), np.ones(len(pairs)))
        with hosts.together():
            raw.check_rows(schema, X)
        values = raw.rows(X)[1:]
        units = np.array([hosts.spread(x) for x in values])
        for name in np.array(raw.names(schema))[units == 0]:
            raise ValueError(f"Column {str(name)!r} is constant: no slope.")
        centres = np.array([hosts.mean(x) for x in values])
        scaled = (values - centres[:, None]) / units[:, None]
        return cls(features, levels, centres, units * [hosts.mean(x**2) ** 0.5 for x in scaled])

    def __len__(self) -> int:
        return len(self.features)

    def factors(self, unit: Any) -> np.ndarray:
        """Give what takes `(..., 1 + column)` coefficients to the user's units."""
        return by_entry(unit) / np.append(1, self.units)

    def names(self, schema: Schema) -> list[str]:
        """Name each column as "price", or for a level as "town[Oslo]"."""
        pairs = zip((schema.features[j] for j in self.features), self.levels, strict=True)
        return [x.name if level < 0 else f"{x.name}[{x.levels[level]}]" for x, level in pairs]

    def check_rows(self, schema: Schema, matrix: np.ndarray) -> None:
        """Refuse rows in which a column has no value."""
        for j in np.unique(self.features):
            fault = f"Column {schema.names[j]!r} has a slope, but is missing, new or infinite"
            refuse_rows(fault, ~np.isfinite(matrix[:, j]))

    def rows(self, matrix: Any) -> Any:
        """Give the `(1 + column, row)` values, of which the first are ones."""
        xp, values, levels = namespace(matrix), matrix[:, self.features], self.levels
        values = (xp.where(levels < 0, values, values == levels) - self.centres) / self.units
        return xp.concatenate([xp.ones((1, len(matrix))), values.T])

    def row(self, index: int, matrix: np.ndarray) -> np.ndarray:
        """Give one row of `rows`."""
        one = slice(max(index - 1, 0), index)
        return Columns(*(array[one] for array in vars(self).values())).rows(matrix)[-1]

    def feature(self, index: int) -> int | None:
        """Give the feature that one row of `rows` reads."""
        return int(self.features[index - 1]) if index else None

    def check(self) -> None:
        """Check columns that come from a file."""
        for name, array in vars(self).items():
            check_array(array, (len(self),), name)
