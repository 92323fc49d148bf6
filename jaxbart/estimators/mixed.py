"""The estimator for regression with random intercepts and slopes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from jaxbart.estimators.calibration import within_groups
from jaxbart.estimators.jobs import Job
from jaxbart.estimators.mixed_posterior import MixedPosterior, Terms
from jaxbart.estimators.regression_posterior import RegressionPosterior, Rows
from jaxbart.estimators.regressor import BARTRegressor, Problem
from jaxbart.forest.arguments import check_count
from jaxbart.limits import check_memory
from jaxbart.models.mixed import FREEDOM, MIXED, Mixed
from jaxbart.models.regression import LEAST_SIGMA
from jaxbart.tables.cells import level_name
from jaxbart.tables.columns import Labels
from jaxbart.tables.table import Table, read_table

SLOPE_LIMIT = 8
MOST_REACH = 5  # The range behind the prior on f, at most, in ranges of y within groups.
LEAST_FREEDOM = 10  # With fewer spare rows, the variation within groups is too unsure to use.


@dataclass(kw_only=True, eq=False, repr=False)
class BARTMixed(BARTRegressor):
    """Regression on grouped rows: `y = f(x) + intercept[group] + slopes[group] @ x + noise`.

    It takes the parameters of `BARTRegressor`, and has its methods. For a group that the fit never
    saw, means are those of a typical group, and intervals, log-likelihoods and new observations
    allow for its unknown effects.

    Parameters
    ----------
    group : str or int
        The name or position of the column of `X` that holds the groups. The trees do not see it.
    slopes : list of str or int
        Up to 8 columns whose slopes differ by group. The trees see these too.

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

    _spans_hosts = False

    group: str | int | None = None
    slopes: Sequence[str | int] = ()

    def _grouping(self, table: Table) -> list[int]:
        names = [self.slopes] if np.isscalar(self.slopes) else list(self.slopes)
        check_count("The number of slopes", len(names), 0, SLOPE_LIMIT)
        columns = [
            table.position("group", self.group),
            *(table.position("slopes", x) for x in names),
        ]
        if len(set(columns)) < len(columns):
            raise ValueError(f"group={self.group!r} and slopes={self.slopes!r} repeat a column.")
        return columns

    def _sample(self, job: Job, problem: Problem) -> RegressionPosterior:
        schema, X, (group, *slopes) = problem.schema, problem.X, problem.grouping
        terms = Terms.create(schema, X, group, slopes)
        shape = self.num_chains, self.num_draws, 1 + len(slopes), len(schema.features[group].levels)
        check_memory(
            8 * math.prod(shape), "The groups' effects", "Lower num_draws, and raise thin."
        )
        groups, design = X[:, group].astype(int), terms.design(schema, X).T
        scale = max(problem.target.std(), LEAST_SIGMA)
        problem = _temper(problem, groups, design)

        def encode(X: Any) -> tuple[Any, ...]:
            matrix = schema.to_matrix(read_table(X), type(self).__name__)
            return problem.net.encode(matrix), terms.design(schema, matrix).T

        units = {"group_sd": (0, terms.per_unit(problem.units.spread))}
        parts = self._draw_parts(
            job, problem, MIXED, lambda x: Mixed.create(x, groups, design, scale), units, encode
        )
        if self.prior_only:
            effects, factor = _sample_prior(job.generator, shape, scale)
        else:
            effects, factor = (parts["state"].traces[name] for name in ("effects", "factor"))
        return MixedPosterior(**parts, terms=terms, effects=effects, factor=factor)

    def _adopt(self, posterior: Any) -> Self:
        self.groups_ = np.array(posterior.schema.features[posterior.terms.group].levels, object)
        return super()._adopt(posterior)

    @property
    def _mixed(self) -> MixedPosterior:
        assert isinstance(self._fitted, MixedPosterior)
        return self._fitted

    @property
    def group_effects_(self) -> np.ndarray:
        """Draws of each group's departure from a typical one."""
        effects, units = self._mixed.effects, self._mixed.terms.per_unit(self._mixed.spread)
        return (effects[..., :-1] - effects[..., -1:]).swapaxes(2, 3) * units

    @property
    def group_covariance_(self) -> np.ndarray:
        """Draws of the covariance of those departures."""
        factor = self._mixed.factor * self._mixed.terms.per_unit(self._mixed.spread)[:, None]
        return factor @ factor.mT

    def _f(self, X: Any) -> np.ndarray:
        rows = self._new_rows(X, 0.0)
        groups, design = rows.extras
        return self._mixed.draws(rows._replace(extras=(np.full_like(groups, -1), design)))

    def _observe(
        self, table: Table, rows: Rows, scale: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        schema, group = self._mixed.schema, self._mixed.terms.group
        column = table.column(schema.locate(table, type(self).__name__)[group])
        cells, places = column.labels().present()
        names = Labels.create(None, map(level_name, cells))  # So 1 and " 1" agree.
        labels = np.append(names.index, np.nan)[places]
        return self._mixed.observations_in(rows, labels, scale, rng)


def _temper(problem: Problem, groups: np.ndarray, design: np.ndarray) -> Problem:
    """Keep large differences between groups from widening the priors on the noise and on f."""
    residuals, freedom = within_groups(groups, design, problem.target, problem.weights)
    if problem.counts is not None:
        freedom += round(problem.counts.sum()) - len(groups)
    if freedom < LEAST_FREEDOM:
        return problem
    guess = np.clip(np.sqrt(problem.weights @ residuals**2 / freedom), LEAST_SIGMA, problem.guess)
    share = np.float32(np.clip(MOST_REACH * np.ptp(residuals), LEAST_SIGMA, 1))
    prior = replace(problem.prior, scale=jax.device_put(np.asarray(problem.prior.scale) * share))
    return problem._replace(prior=prior, guess=float(guess))


def _sample_prior(
    rng: np.random.Generator, shape: tuple[int, ...], scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the `effects` and the `factor` of a `MixedPosterior` from the prior."""
    *draws, size, _ = shape
    mixing = rng.gamma(1 / 2, scale**2, (*draws, size, 1))
    root = rng.normal(size=(*draws, size, FREEDOM + size - 1)) / np.sqrt(2 * FREEDOM * mixing)
    factor = np.linalg.inv(np.linalg.cholesky(root @ root.mT)).mT
    departures = np.pad(factor @ rng.normal(size=shape), [(0, 0)] * 3 + [(0, 1)])
    effects = departures + rng.normal(0, scale, (*draws, size, 1))
    return effects.astype(np.float32), factor.astype(np.float32)
