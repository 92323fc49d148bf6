"""The first stage of a fit: read the data, or say what is wrong with them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbart.families.base import Family
from jaxbart.families.calibration import Study
from jaxbart.families.classes import Classes
from jaxbart.hosts import Hosts
from jaxbart.messages import refuse_rows, warn
from jaxbart.posterior.rows import ByRow
from jaxbart.tables.labels import number_labels
from jaxbart.tables.schema import Reading, Schema
from jaxbart.tables.table import Table, read_table
from jaxbart.tables.weights import Weighting, rows_with_weight


class Training(NamedTuple):
    """The rows that have weight. `fingerprint` holds all that the draws depend on."""

    table: Table
    study: Study
    classes: np.ndarray | None
    entries: tuple[Any, ...]
    weighting: Weighting
    needs: tuple[str, ...]
    fingerprint: Sequence[np.ndarray]


def read_training(
    family: Family,
    table: Table,
    y: Any,
    sample_weight: Any,
    given: Mapping[str, Any],
    weight_type: str,
    groups: Sequence[int],
    hosts: Hosts,
    earlier: Reading,
) -> Training:
    """Read the arguments of `fit`. The columns at the positions `groups` hold labels."""
    with hosts.together():
        by_row = ByRow.read(family, table, dict(given))
        if isinstance(family, Classes):
            labels = family.read_labels(y, table)
        else:
            values = family.read(y, table, {"trials": by_row.trials})
        rows, weights = rows_with_weight(sample_weight, table)
        if not by_row.exposure.all():
            refuse_rows("y is positive with no exposure", (values > 0) & (by_row.exposure == 0))
            is_exposed = by_row.exposure[rows] > 0
            rows, weights = np.arange(table.num_rows)[rows][is_exposed], weights[is_exposed]
            if not len(rows):
                raise ValueError("exposure is zero for all rows, so there is nothing to fit.")
    by_row = ByRow(*(x[..., rows] for x in by_row))
    weighting = Weighting.learn(weight_type, weights, "precision" in family.inputs, hosts)
    weights, ones, classes = weighting.in_fit(weights), np.ones(len(weights)), None
    entries: tuple[str, ...] = ()
    if family.has_classes:
        classes, values = number_labels(labels.take(rows), hosts, earlier.classes)
        _check_classes(classes)
    else:
        values = values[..., rows]
        entries = (
            tuple(map(str, read_table(y).names or range(len(values)))) if values.ndim > 1 else ()
        )
    size = len(entries) if classes is None else len(classes)
    if by_row.offset.ndim > 1 and len(by_row.offset) != size:
        raise ValueError(f"offset needs {size} columns, and has {len(by_row.offset)}.")
    schema, X = Schema.learn(table, rows, groups, hosts, earlier.schema)

    counts, precisions = (weights, ones) if weighting.counts_rows else (ones, weights)
    inputs = by_row.inputs(family, precisions)
    study = Study(
        values, counts, inputs, by_row.known, schema, X, hosts, 0 if classes is None else size
    )
    needs = tuple(name for name, x in given.items() if any(hosts.gather(x is not None)))
    # Files hold a digest of these, so their order is part of the format.
    parts = [
        X,
        (values - by_row.offset if family.is_linear else values).T,
        weights * by_row.exposure,
    ]
    parts += [weights] * bool(family.inputs and hosts.max(np.any(counts != 1)))
    parts += [by_row.offset.T] * ("offset" in needs and not family.is_linear)
    parts += [by_row.trials] * ("trials" in needs)
    return Training(table, study, classes, entries, weighting, needs, parts)


def _check_classes(classes: np.ndarray) -> None:
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}, among the rows with weight. "
            "A classifier needs two or more."
        )


def warn_of_order(classes: np.ndarray) -> None:
    """Warn where scikit-learn's metrics would pair the probabilities with the wrong classes."""
    if np.any(classes[1:] < classes[:-1]):
        warn(
            f"classes_ and the probabilities have the order {classes[:10].tolist()}, but "
            "scikit-learn's metrics of probabilities, such as roc_auc and log_loss, take the "
            "classes to be sorted. To use those, pass y as integer codes, such as y.cat.codes."
        )
