"""The preset for random intercepts and slopes."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from jaxbart.estimators.regressor import BARTRegressor
from jaxbart.families import (
    Family,
    Normal,
)
from jaxbart.posterior import effects
from jaxbart.tables.columns import Column, Labels
from jaxbart.tables.inputs import read_outcome, to_numbers
from jaxbart.tables.table import Table
from jaxbart.terms import Groups
from jaxbart.terms.base import positions


@dataclass(kw_only=True, eq=False, repr=False)
class BARTMixed(BARTRegressor):
    """Regression on grouped rows: `y = f(x) + intercept[group] + slopes[group] @ x + noise`.

    It takes the parameters of `BARTRegressor`, and has its methods. For a group that the fit never
    saw, means are those of a typical group, and intervals, log-likelihoods and new observations
    allow for its unknown effects.

    Parameters
    ----------
    group : str or int, or a list of them
        The name or position of the column of `X` that holds the groups. The trees do not see it.
        With a list, the groupings may be crossed or nested, and the attributes are dicts by column.
    slopes : list of str or int, or a dict of such lists by group
        Up to 8 columns whose slopes differ by group. The trees see these too.
    family : str or Family
        As for `BARTModel`. "auto" is "bernoulli" if `y` holds two labels, or only 0 and 1, and
        otherwise "normal". The settings `offset` and `sigma...` belong to the normal.

    Attributes
    ----------
    groups_ : ndarray of str, shape (group,)
        In their declared order, or else sorted: by size if all are numbers.
    group_effects_ : ndarray, shape (chain, draw, group, 1 + slope)
        How each group differs from a typical one: at the means of the `slopes` columns, and then
        per unit of each.
    group_covariance_ : ndarray, shape (chain, draw, 1 + slope, 1 + slope)

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTMixed
    >>> rng = np.random.default_rng(0)
    >>> school, hours = rng.integers(10, size=200), rng.random(200)
    >>> y = rng.normal(size=10)[school] + hours**2 + rng.normal(0, 0.1, 200)
    >>> model = BARTMixed(group=0, slopes=[1], num_chains=2, random_state=0)
    >>> model.fit(np.column_stack([school, hours]), y).group_effects_.shape
    (2, 500, 10, 2)
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(["offset", "exposure", "trials"], True)
    __metadata_request__predict: ClassVar = __metadata_request__fit
    __metadata_request__score: ClassVar = __metadata_request__fit

    group: Any = None
    slopes: Any = ()
    family: Any = "auto"

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Sample the posterior; arguments as for `BARTModel.fit`."""
        return self._fit(X, y, sample_weight, offset=offset, exposure=exposure, trials=trials)

    def _family(self, table: Table, y: Any) -> Family:
        family = self.family
        if family == "auto":
            family = "bernoulli" if _is_binary(read_outcome(y, table)) else "normal"
        normal = super()._family(table, y)
        if family != "normal" and normal != Normal():
            raise ValueError(
                f'offset and the settings of sigma need family="normal", not {family!r}.'
            )
        return normal if family == "normal" else family

    def _terms(self, table: Table) -> Any:
        groups = positions(table, "group", self.group)
        given = self.slopes if hasattr(self.slopes, "keys") else dict.fromkeys(groups, self.slopes)
        slopes = {table.position("A key of slopes", key): own for key, own in given.items()}
        if slopes.keys() - set(groups) or not groups:
            raise ValueError(f"group={self.group!r} must name a column for each key of slopes.")
        trees = self._trees(
            [_by_name(table, j) for j in range(table.num_columns) if j not in groups]
        )
        return [trees, *(Groups(_by_name(table, j), slopes.get(j, ())) for j in groups)]

    def predict_draws(self, X: Any, **by_row: Any) -> np.ndarray:
        """Give `(chain, draw, row)` draws. Under the identity link, a new group is typical."""
        new: Any = "typical" if self.posterior_.family.is_linear else "drawn"
        return self._posterior.mean_draws(self._rows(X, **by_row), self._by_class, new)

    @available_if(lambda self: not self.__sklearn_is_fitted__() or self._posterior.num_classes)
    def predict_proba(self, X: Any, **by_row: Any) -> np.ndarray:
        """Give the `(row, class)` posterior mean probabilities, where y has classes."""
        return self._predict_proba(X, **by_row)

    def _by_group(self, function: Any) -> Any:
        terms = effects.group_terms(self.posterior_).items()
        found = {name: function(self._posterior, x) for name, x in terms if not x.is_implied}
        return found if np.ndim(self.group) else found.popitem()[1]

    @property
    def groups_(self) -> Any:
        """The levels of the groups."""
        return self._by_group(effects.group_labels)

    @property
    def group_effects_(self) -> Any:
        """Draws of each group's departure from a typical one."""
        return self._by_group(effects.group_effects)

    @property
    def group_covariance_(self) -> Any:
        """Draws of the covariance of those departures."""
        return self._by_group(effects.group_covariance)


def _is_binary(y: Column) -> bool:
    try:
        numbers = to_numbers("y", y)
    except ValueError:
        return isinstance(y, Labels) and len(y.present()[0]) == 2
    return bool(np.isin(numbers, (0, 1)).all() and np.ptp(numbers))


def _by_name(table: Table, position: int) -> Any:
    """A table's columns may have numbers for names, and a name wins over a position."""
    return table.names[position] if table.names else position
