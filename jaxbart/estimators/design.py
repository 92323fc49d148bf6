"""The second stage of a fit: give each term its place, and calibrate the priors."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from jaxbart.estimators.training import Training
from jaxbart.families.base import Family
from jaxbart.families.calibration import Calibration, Study
from jaxbart.forest.splitnet import SplitNet
from jaxbart.model.loop import Place
from jaxbart.tables.table import Table
from jaxbart.terms.base import Context, Spec, Term
from jaxbart.terms.groups import Groups, GroupsTerm, pooled_levels
from jaxbart.terms.linear import Linear, LinearTerm
from jaxbart.terms.trees import Trees, TreesTerm

Specs = dict[str | None, list[Spec]]  # By predictor. None stands for the first.
ORDER = LinearTerm, GroupsTerm, TreesTerm  # The simple terms take their share first.


class Design(NamedTuple):
    """A model before sampling. `focus` names a forest to trace as f, if not the first predictor."""

    family: Family
    calibration: Calibration
    terms: tuple[Term, ...]
    net: SplitNet
    focus: str | None = None


def list_specs(terms: Any) -> Specs:
    """Check the setting `terms`."""
    given = terms if isinstance(terms, Mapping) else {None: [Trees()] if terms is None else terms}
    specs: Any = {
        key if key is None else str(key): list(x) if isinstance(x, list | tuple) else [x]
        for key, x in given.items()
    }
    for spec in (x for own in specs.values() for x in own if not isinstance(x, Spec)):
        raise ValueError(
            "terms must hold terms.Trees(), terms.Linear(...) and terms.Groups(...), in a list or "
            f"in a dict of lists by predictor; got {spec!r:.80}."
        )
    return specs


def group_columns(specs: Specs, table: Table) -> list[int]:
    """List the positions of the columns that hold groups."""
    return [x.named(table)[0] for own in specs.values() for x in own if isinstance(x, Groups)]


def calibrate(family: Family, specs: Specs, data: Training) -> Calibration:
    """Calibrate the family, which may allow for the groups of its first predictor."""
    study, first = data.study, specs.get(None) or specs.get(family.predictors[0], [])
    terms = (
        x.design(data.table, study.schema, study.X, study.hosts)
        for x in first
        if isinstance(x, Groups)
    )
    groups = []
    for term in terms:
        check_replicates(family, term, study)
        groups.append((term.levels(study.X), term.slopes.rows(study.X)))
    return family.calibrate(study._replace(groups=groups))


def check_replicates(family: Family, term: GroupsTerm, study: Study) -> None:
    """Refuse a group for each row, except with counts, whose extra spread it can stand for."""
    size = study.hosts.sum(len(study.X))
    if term.num_levels == size and (family.has_classes or not family.is_discrete):
        raise ValueError(
            f"Column {study.schema.names[term.feature]!r} makes {size} groups of {size} "
            "sample(s), which cannot be told from the noise. Some need several rows."
        )


def learn_terms(
    specs: Specs, calibration: Calibration, data: Training, tree_settings: Any, pools: bool
) -> tuple[Term, ...]:
    """Make the terms. With `pools`, categories with many levels get effects by level too."""
    table, study, terms = data.table, data.study, list[Term]()
    for key, (place, own) in _places(specs, calibration, data).items():
        named = {j for spec in own for j in spec.named(table)}
        free = [j for j in range(table.num_columns) if j not in named]
        predictor = calibration.predictors[place.predictor]
        context = Context(table, study.schema, study.X, study.hosts, predictor, free, tree_settings)
        counts = Counter[str]()
        for spec in own or ([] if predictor.level else [Linear()]):
            counts[spec.kind] += 1
            name = f"{key}.{spec.kind}{counts[spec.kind] if counts[spec.kind] > 1 else ''}"
            terms.append(spec.learn(replace(place, name=name), context))
        if pools and predictor is calibration.first:
            terms += implied_groups(key, place, terms, context)
    return in_order(terms, calibration, study.schema.names)


def _places(specs: Specs, calibration: Calibration, data: Training) -> dict[str, Any]:
    """Give, by a predictor's name or a class's, the place of its terms and their specs."""
    (first, whole), *_ = calibration.predictors.items()
    places = {name: Place("", name, x.size) for name, x in calibration.predictors.items()}
    specs = {first if key is None else key: own for key, own in specs.items()}
    if whole.size and first not in specs:
        labels = data.entries or map(str, np.asarray(data.classes).tolist())
        places = {x: Place("", first, whole.size, index) for index, x in enumerate(labels)}
    if unknown := [key for key in specs if key not in places]:
        raise ValueError(f"terms names the predictor {unknown[0]!r}, but y has {list(places)}.")
    return {key: (place, specs.get(key, [])) for key, place in places.items()}


def implied_groups(key: str, place: Place, terms: list[Term], context: Context) -> list[GroupsTerm]:
    """Give effects by level to the categories that the forests at `place` may split."""
    own = [x for x in terms if replace(x.place, name="") == place]
    seen = set[int]()
    for term in (x for x in own if isinstance(x, TreesTerm) and x.by is None):
        shares = np.ravel(term.settings["proportions"])
        seen |= {j for j in term.features if j >= len(shares) or shares[j] != 0}
    seen -= {x.feature for x in own if isinstance(x, GroupsTerm)}
    found = (
        pooled_levels(replace(place, name=f"{key}.levels{j}"), j, context) for j in sorted(seen)
    )
    return sorted(filter(None, found), key=lambda term: term.num_levels)  # Like sizes share a loop.


def in_order(terms: list[Term], calibration: Calibration, names: list[str]) -> tuple[Term, ...]:
    """Sort the terms as the sampler takes them, and name the traces of the groups."""
    predictors = list(calibration.predictors)
    terms = sorted(terms, key=lambda x: (predictors.index(x.place.predictor), ORDER.index(type(x))))
    groups = [x for x in terms if isinstance(x, GroupsTerm)]
    traces = {x.place.name: f"group_sd[{names[x.feature]}]" for x in groups}
    for _, alike in groupby(sorted(traces, key=traces.__getitem__), traces.__getitem__):
        if len(repeated := list(alike)) > 1:
            traces |= {name: f"{traces[name][:-1]}, {name}]" for name in repeated}
    if len(named := [x for x in groups if not x.is_implied]) == 1:
        traces[named[0].place.name] = "group_sd"
    return tuple(replace(x, place=replace(x.place, trace=traces.get(x.place.name))) for x in terms)


def make_net(terms: tuple[Term, ...], data: Training, cutpoints: Any) -> SplitNet:
    """Place the cutpoints of the features that some forest may split."""
    study = data.study
    features = study.schema.features
    levels = {
        j: np.zeros(len(x.levels) + 1) for j, x in enumerate(features) if x.kind == "category"
    }
    seen = {j for term in terms if isinstance(term, TreesTerm) for j in term.features}
    net = SplitNet.from_data(study.X, cutpoints, levels, study.hosts)
    return net.without_cuts(set(range(len(features))) - seen)
