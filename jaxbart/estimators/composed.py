"""What the estimators of a family and terms share: the stages of a fit, and its JAX function."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.placement import find_device
from jaxbart.estimators.base import SHARED_PARAMETERS, ForestEstimator
from jaxbart.estimators.design import (
    Design,
    calibrate,
    group_columns,
    learn_terms,
    list_specs,
    make_net,
)
from jaxbart.estimators.sampling import check_storage, sample_posterior
from jaxbart.estimators.training import Training, read_training
from jaxbart.families.base import Family, as_family
from jaxbart.files.settings import plain_settings
from jaxbart.forest.arguments import check_choice
from jaxbart.posterior import effects, functions
from jaxbart.posterior.posterior import Posterior
from jaxbart.posterior.rows import NEUTRAL, Rows
from jaxbart.tables.inputs import check_seed
from jaxbart.tables.table import Table, read_table
from jaxbart.terms.trees import TreesTerm

MODEL_PARAMETERS = f"""pool_levels : bool
        Whether a category with more than seven levels gets a random intercept for each, beside its
        place in the trees. That gives small and new levels honest intervals.
    {SHARED_PARAMETERS}"""


@dataclass(kw_only=True, eq=False, repr=False)
class ModelEstimator(ForestEstimator[Posterior]):
    """Fits the family and the terms that a subclass makes of its settings."""

    _spans_hosts = True
    _previous: ClassVar[Any] = None  # The posterior that `update` goes on from.

    pool_levels: bool = True

    @abstractmethod
    def _family(self, table: Table, y: Any) -> Family:
        """Give the family that reads `y`."""

    @abstractmethod
    def _terms(self, table: Table) -> Any:
        """Give the terms, in any form that `BARTModel` takes."""

    def _family_of(self, family: Family, data: Training) -> Family:
        """Give the family to fit, once the data are read."""
        return family

    def _fit(self, X: Any, y: Any, sample_weight: Any = None, **by_row: Any) -> Self:
        self._check_settings()
        hosts, earlier = self._placement.hosts, self._earlier
        with hosts.together():
            table = read_table(X)
            family, specs = as_family(self._family(table, y)), list_specs(self._terms(table))
            groups, kind = group_columns(specs, table), getattr(self, "weight_type", "auto")
        data = read_training(family, table, y, sample_weight, by_row, kind, groups, hosts, earlier)
        family = as_family(self._family_of(family, data))
        job = self._plan(data.study.schema, *data.fingerprint, weighted=sample_weight is not None)
        calibration = calibrate(family, specs, data)
        terms = learn_terms(specs, calibration, data, self._tree_settings, self.pool_levels)
        design = Design(
            family, calibration, terms, earlier.net or make_net(terms, data, self.cutpoints)
        )
        check_storage(design, job.schedule.num_kept, self._keeps_forests)
        return self._adopt(sample_posterior(job, design, data, self._previous))

    def update(self, X: Any, y: Any, *arguments: Any, **by_row: Any) -> Self:
        """Fit a table that has gained rows, starting from the chains' states with a short warm-up.

        The arguments are those of `fit`, for the old rows and the new. The cutpoints and priors are
        set anew, so the posterior is that of a fresh fit. No `checkpoint` is read or written.
        """
        seed = [*check_seed(self.random_state).integers(2**32, size=4), *self._run.seed]
        later: Any = copy(self).set_params(start="roots", warm_start=False, checkpoint=None)
        later._previous, later.random_state = self._posterior, np.random.default_rng(seed)
        found = later.fit(X, y, *arguments, **by_row).posterior_
        if found.state:  # A warm start compares the settings with these.
            own = plain_settings({"start": self.start, "random_state": self.random_state})
            found = replace(found, state=replace(found.state, recipe=found.state.recipe | own))
        return self._adopt(found)

    def sample_function(self, random_state: Any = None) -> Callable[[Any], jax.Array]:
        """Give one posterior draw, chosen at random, as a function like that of `to_jax`."""
        subject = self.subject_
        number = int(check_seed(random_state).integers(subject.count))
        return functions.to_jax(subject.one_draw(number), False, self._by_class)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("pool_levels", self.pool_levels, (False, True))

    def _adopt(self, posterior: Posterior) -> Self:
        """Show the family's parameters and the classes as attributes, such as `sigma_`."""
        old = self._posterior.parameters if self.__sklearn_is_fitted__() else {}
        for name in *old, "classes":
            self.__dict__.pop(f"{name}_", None)
        for name, value in (posterior.parameters | {"classes": posterior.classes}).items():
            if value is not None:
                setattr(self, f"{name}_", value.copy())
        return super()._adopt(posterior)

    @property
    def _by_class(self) -> bool:
        """Whether means are the chances of all classes, and not the mean of y."""
        return self.subject_.family.predicts_labels

    def _main_forest(self) -> tuple[ForestDraws | None, int]:
        terms = (term for term in self.subject_.terms if isinstance(term, TreesTerm))
        return super()._main_forest()[0], next((x.settings["max_depth"] for x in terms), 1)

    def _bare_rows(self, X: Any) -> Rows:
        """Read rows with no offset, and one unit of exposure or one trial."""
        subject = self.subject_
        return subject.rows(read_table(X), None, None, **{x: NEUTRAL[x] for x in subject.needs})

    def _f(self, X: Any) -> np.ndarray:
        subject, rows = self.subject_, self._bare_rows(X)
        for term in effects.group_terms(subject).values():
            rows.terms[term.place.name]["level"] |= -(not term.is_implied)  # A typical group's.
        if not subject.num_classes:
            return subject.link_draws(rows, subject.family.predictors[0], "typical")
        return subject.mean_draws(rows, subject.family.predicts_labels, "typical")

    def encode(self, X: Any) -> Any:
        """Read the rows of an array or a table, for the function that `to_jax` gives.

        If all terms are plain forests, the result is their `Bins`.
        """
        rows = self._bare_rows(X)
        with jax.default_device(find_device(self.device)):
            encoded = functions.Encoded.of(rows)
        return encoded if any(rows.terms.values()) else encoded.bins

    def to_jax(self, *, draws: bool = False) -> Callable[[Any], jax.Array]:
        return functions.to_jax(self.subject_, draws, self._by_class)
