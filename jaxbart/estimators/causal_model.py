"""Bayesian causal forests (Hahn, Murray and Carvalho 2020), as two terms of one predictor.

The predictor is `baseline + coding * effect`. `coding` is the treatment less its propensity, so
the baseline and the effect compete for little of the outcome, and shrinking one hardly biases the
other. The propensity and the coding are two more columns after the user's features.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from jaxbart.estimators.design import Design, implied_groups, in_order, make_net
from jaxbart.estimators.training import Training
from jaxbart.families.base import Family
from jaxbart.families.guesses import within_groups
from jaxbart.forest.splitnet import FeatureNet, SplitNet, place_cutpoints
from jaxbart.model.loop import Place
from jaxbart.posterior.posterior import Posterior
from jaxbart.posterior.rows import Rows
from jaxbart.terms.base import Context, Term
from jaxbart.terms.trees import Trees

BASELINE, EFFECT = "mean.trees", "mean.varying"
LEAST_CODING = 0.02  # Every row says a little of its effect, however sure its treatment was.


def with_treatment(X: np.ndarray, treatment: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Add the columns of the propensity and the coding."""
    return np.column_stack([X, chances, treatment - chances.clip(LEAST_CODING, 1 - LEAST_CODING)])


def design_causal(
    family: Family,
    data: Training,
    treatment: np.ndarray,
    chances: np.ndarray,
    specs: tuple[Trees, Trees],
    settings: dict[str, Any],
    pools: bool,
    cutpoints: Any,
) -> tuple[Design, Training]:
    """Give the model, and the data with its two further columns. `cutpoints` may be a net."""
    study, size = data.study, data.table.num_columns
    calibration = family.calibrate(study)
    if not family.has_classes:
        # The guess at sigma leaves out the difference between the arms. No cooling is needed.
        ones, arms = np.ones((1, len(treatment))), treatment.astype(int)
        within = family.calibrate(study._replace(y=within_groups(arms, ones, study.y, ones[0])[0]))
        ratio = within.spread / calibration.spread
        priors = {
            "start": within.priors["start"] * ratio,
            "scale": within.priors["scale"] * ratio**2,
        }
        calibration = replace(
            calibration, priors=within.priors | priors | {"hot": 0.0}, is_easy=False
        )

    shares = study.schema.in_order("proportions", settings["proportions"], complete=True)
    settings = settings | {
        "proportions": None if shares is None else np.append(shares, np.mean(shares))
    }
    context = Context(
        data.table, study.schema, study.X, study.hosts, calibration.first, [], settings
    )
    terms: list[Term] = [
        specs[0].on(Place(BASELINE, "mean"), list(range(size + 1)), context),
        specs[1].on(Place(EFFECT, "mean"), list(range(size)), context, by=size + 1),
    ]
    terms += implied_groups("mean", Place("", "mean"), terms, context) if pools else []
    ordered, net = in_order(terms, calibration, study.schema.names), cutpoints
    if not isinstance(net, SplitNet):
        last = FeatureNet.ordered(place_cutpoints(chances, "auto"), np.zeros(0))
        net = SplitNet((*make_net(ordered, data, cutpoints).features, last))
    study = study._replace(X=with_treatment(study.X, treatment, chances))
    return Design(family, calibration, ordered, net, EFFECT), data._replace(study=study)


@dataclass(frozen=True)
class Arms:
    """Compares the two arms under a `posterior`, in the units of the outcome."""

    posterior: Posterior

    @property
    def has_labels(self) -> bool:
        """Whether the outcome is one of two labels that are not numbers."""
        return self.posterior.classes is not None and self.posterior.classes.dtype != float

    @property
    def quantity(self) -> str:
        """What an effect is on."""
        return f"chance of {self.posterior.entry_names[1]}" if self.has_labels else "mean of y"

    @property
    def effect(self) -> Posterior:
        """The effect's forest, on the link's scale."""
        label = f" of {self.posterior.entry_names[1]}" if self.has_labels else ""
        name = f"effect on the probit{label}" if self.posterior.num_classes else "effect"
        return self.posterior.part(EFFECT, name)

    def to_outcome(self, means: np.ndarray) -> np.ndarray:
        """Take the chance of the higher of two numbers to their mean."""
        if self.has_labels or self.posterior.classes is None:
            return means
        return self.posterior.classes[0] + np.ptp(self.posterior.classes) * means

    @property
    def _model(self) -> Posterior:
        return self.posterior if self.posterior.num_classes else self.effect

    def _effects(self, rows: Rows, sums: Any, index: np.ndarray) -> np.ndarray:
        """Give `(draw, row)` effects. The `rows` of a binary outcome are untreated."""
        model, sums = self._model, np.asarray(sums)
        if model is self.effect:
            return model.calibration.spread * sums.astype(float)
        control = model.at(list(model.terms), rows, sums, index, "drawn")["mean"]
        treated, control = (
            self.to_outcome(special.ndtr(x)) for x in (control + sums[-model.count :], control)
        )
        return treated - control

    def summarise(
        self, rows: Rows, shape: tuple[int, ...], summary: Callable[..., Any]
    ) -> np.ndarray:
        """Give the `(*shape, row)` summaries of each block's effects."""
        predictor = self._model.predictor(*self._model.main_forests)
        return predictor.summarise(rows.bins, shape, lambda *x: summary(self._effects(rows, *x)))

    def mean_effect(self, rows: Rows) -> np.ndarray:
        """Give the `(row,)` posterior mean."""
        if self._model is self.effect:
            return self.effect.mean(rows)
        return self.summarise(rows, (), lambda effects: effects.mean(axis=0))

    def average_effects(self, rows: Rows, shares: sparse.csr_array) -> np.ndarray:
        """Give `(chain, draw, average)` draws; `shares` is `(row, average)`."""
        numbers, model = np.arange(rows.bins.num_rows), self._model
        parts = model.predictor(*model.main_forests).map_blocks(
            rows.bins, lambda some, sums: self._effects(rows, sums, numbers[some]) @ shares[some]
        )
        return np.sum(parts, axis=0).reshape(*model.shape, -1)
