"""What `sample_weight` means, in a fit and for new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbart.forest.arguments import check_choice, check_number
from jaxbart.hosts import ALONE, Hosts
from jaxbart.limits import REPEAT_LIMIT
from jaxbart.messages import refuse_rows, warn
from jaxbart.tables.columns import ALL, Rows
from jaxbart.tables.inputs import check_vector
from jaxbart.tables.table import Table

WEIGHT_TYPES = "auto", "precision", "repeats", "survey"
MANY_REPEATS = 50  # If every row has this many, the weights may as well be rounded survey weights.


@dataclass(frozen=True)
class Weighting:
    """The meaning of a model's weights.

    A weight of the `kind` "precision" divides a row's noise variance. One of the kind "repeats" or
    "survey" multiplies its log-likelihood. `unit` is the precision of a new observation that
    is given none, or else the weight that counts as one observation.
    """

    kind: str
    unit: float

    @classmethod
    def learn(
        cls, weight_type: str, weights: np.ndarray, has_noise: bool, hosts: Hosts = ALONE
    ) -> "Weighting":
        """Settle the meaning of positive training `weights`, for a model with or without noise."""
        check_choice("weight_type", weight_type, WEIGHT_TYPES)
        if weight_type == "precision" and not has_noise:
            raise ValueError(
                'weight_type="precision" divides a noise variance, and this model has none. Use '
                '"repeats" for counts of equal rows, or "survey" for sampling weights.'
            )
        kind, most = weight_type, float(hosts.max(weights.max()))
        if kind == "auto":
            if has_noise:
                return cls("precision", most * hosts.mean(weights / most))
            # A count that was worked out from a share may have picked up a rounding error.
            is_whole = np.allclose(weights, weights.round(), rtol=1e-9, atol=0)
            kind = "repeats" if all(hosts.gather(is_whole)) else "survey"
        if kind == "survey":
            # In this unit they add up to Kish's effective sample size, sum(w)**2 / sum(w**2).
            return cls(kind, most * hosts.mean(weights / most, weights / most))
        if kind == "repeats":
            _check_repeats(weights, hosts)
            if weight_type == "auto" and (least := hosts.min(weights.min())) >= MANY_REPEATS:
                warn(
                    f"sample_weight holds whole numbers from {least:,.0f} up, and is read as "
                    'repeats. If these are sampling weights, set weight_type="survey", or '
                    'the intervals will be far too narrow. If not, set weight_type="repeats".'
                )
        return cls(kind, 1.0)

    @property
    def counts_rows(self) -> bool:
        """Whether a row stands for a number of observations."""
        return self.kind != "precision"

    def in_fit(self, weights: np.ndarray) -> np.ndarray:
        """Give the precisions or the numbers of observations that `weights` stand for."""
        return weights / self.unit if self.counts_rows else weights

    @property
    def usual_noise(self) -> float:
        """The noise standard deviation of a new observation with no weight, in units of sigma."""
        return 1.0 if self.counts_rows else self.unit**-0.5

    def noise(self, sample_weight: Any, table: Table) -> np.ndarray:
        """Give the noise standard deviations of new observations, in units of sigma."""
        weights = check_weights(sample_weight, table)
        if sample_weight is None or self.counts_rows:
            return np.full(len(weights), self.usual_noise)
        refuse_rows("A new observation has no finite variance: sample_weight is zero", weights == 0)
        return weights**-0.5

    def in_likelihood(self, sample_weight: Any, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows' noise in units of sigma, and the factors of their log densities."""
        weights = check_weights(sample_weight, table)
        if sample_weight is None:
            return np.full(len(weights), self.usual_noise), weights
        if self.counts_rows:
            return np.ones(len(weights)), self.in_fit(weights)
        return np.where(weights > 0, weights, 1) ** -0.5, 1.0 * (weights > 0)


PRECISIONS, REPEATS = Weighting("precision", 1.0), Weighting("repeats", 1.0)


def weigh(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply `(..., row)` log densities in place. A row with no weight gets 0, even from -inf."""
    terms[..., factors == 0] = 0
    terms *= factors
    return terms


def check_weights(weights: Any, table: Table) -> np.ndarray:
    """Give `sample_weight` as a finite vector with no negative entry; ones if it is None."""
    weights = check_vector("sample_weight", 1.0 if weights is None else weights, table)
    refuse_rows("sample_weight is negative", weights < 0)
    return weights


def rows_with_weight(weights: Any, table: Table) -> tuple[Rows, np.ndarray]:
    """Give an index of the rows whose `sample_weight` is not zero, and their weights."""
    weights = check_weights(weights, table)
    if not weights.any():
        raise ValueError("sample_weight is zero for all rows, so there is nothing to fit.")
    rows = ALL if weights.all() else weights > 0
    return rows, weights[rows]


def _check_repeats(weights: np.ndarray, hosts: Hosts) -> None:
    total, num_rows = hosts.sum(weights.sum()), hosts.sum(len(weights))
    check_number("The sum of sample_weight, which counts repeats,", total, 1e-3, REPEAT_LIMIT)
    if total < 0.1 * num_rows:
        warn(
            f"sample_weight counts repeats, so these {num_rows:,} rows weigh as much as "
            f'{total:.3g} observations. For relative weights, set weight_type="survey".'
        )
