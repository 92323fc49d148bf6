"""The coefficients and the effects by group of a posterior, in the user's units."""

from typing import Any

import numpy as np

from jaxbart.model.loop import Place
from jaxbart.posterior.posterior import Posterior
from jaxbart.terms.base import Term
from jaxbart.terms.columns import Columns
from jaxbart.terms.groups import GroupsTerm
from jaxbart.terms.linear import LinearTerm

INTERCEPT = "(intercept)"


def _label(posterior: Posterior, term: Term, name: str) -> str:
    """Put the predictor before a name, unless it is the first."""
    place = term.place
    if place.index is not None:
        return f"{posterior.entry_names[place.index]}:{name}"
    return (
        name if place.predictor == posterior.family.predictors[0] else f"{place.predictor}:{name}"
    )


def _units(posterior: Posterior, term: Term, columns: Columns) -> np.ndarray:
    return columns.factors(posterior.calibration.unit_at(term.place))


def _constant(posterior: Posterior, place: Place) -> Any:
    """Give what a predictor is without its terms."""
    whole = posterior.calibration.predictors[place.predictor]
    base = whole.shift + whole.unit * whole.centre
    base = base if place.index is None else base[place.index]
    return base + np.log(posterior.parameters[whole.level]) if whole.level else base


def coefficients(posterior: Posterior) -> dict[str, np.ndarray]:
    """Give `(chain, draw, ...)` draws by column. The mean of any slopes by group is included.

    A predictor with no forest also gets an intercept, its value where all its columns are 0.
    """
    found: dict[str, Any] = {}
    for term in posterior.terms:
        if not isinstance(term, LinearTerm | GroupsTerm):
            continue
        draws, place = posterior.draws[term.place.name], term.place
        columns = term.columns if isinstance(term, LinearTerm) else term.slopes
        values = draws.get("coefficients", draws.get("mean")) * _units(posterior, term, columns)
        slopes = values[..., 1:]
        parts = dict(zip(columns.names(posterior.schema), np.moveaxis(slopes, -1, 0), strict=True))
        if not posterior.forests_of(posterior.terms_of(place.predictor)):
            parts[INTERCEPT] = values[..., 0] - slopes @ columns.centres
            found.setdefault(_label(posterior, term, INTERCEPT), _constant(posterior, place))
        for name, part in parts.items():
            label = _label(posterior, term, name)
            found[label] = found.get(label, 0) + part
    return found


def group_terms(posterior: Posterior) -> dict[str, GroupsTerm]:
    """Give each term of effects by group, under the name of its column."""
    terms = (term for term in posterior.terms if isinstance(term, GroupsTerm))
    return {_label(posterior, x, posterior.schema.names[x.feature]): x for x in terms}


def group_labels(posterior: Posterior, term: GroupsTerm) -> np.ndarray:
    """Give the `(group,)` levels. None stands for missing values."""
    levels = posterior.schema.features[term.feature].levels
    return np.array([*levels, None][: term.num_levels], object)


def group_effects(posterior: Posterior, term: GroupsTerm) -> np.ndarray:
    """Give `(chain, draw, ..., group, 1 + slope)` departures from a typical group."""
    draws = posterior.draws[term.place.name]
    departures = draws["effects"][..., : term.num_levels] - draws["mean"][..., None]
    return (departures * _units(posterior, term, term.slopes)[..., None]).mT


def group_covariance(posterior: Posterior, term: GroupsTerm) -> np.ndarray:
    """Give the `(chain, draw, ..., 1 + slope, 1 + slope)` covariance of those departures."""
    units = _units(posterior, term, term.slopes)[..., None]
    factor = posterior.draws[term.place.name]["factor"] * units
    return factor @ factor.mT
