"""Read a user's class labels, or say what is wrong with them."""

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from jaxbart.hosts import ALONE, Hosts
from jaxbart.messages import refuse_rows
from jaxbart.tables.cells import level_name, plain_text
from jaxbart.tables.columns import Column, Labels, Numbers
from jaxbart.tables.levels import match_levels, sort_levels, warn_of_case


def check_labels(y: Column) -> Labels:
    """Give labels that are all text, all whole numbers or all booleans, with none missing."""
    if isinstance(y, Numbers) and y.kind == "number":
        refuse_rows("y is NaN or infinity", ~np.isfinite(y.values))
        refuse_rows("Unknown label type: y is continuous", y.values != y.values.round())
    labels = y.labels()
    cells, places = labels.present()
    refuse_rows("y is missing", places < 0)
    texts = [cell for cell in cells if isinstance(cell, str)]
    others = [cell for cell in cells if not isinstance(cell, str)]
    if others and (texts or np.array(others).dtype.kind not in "biuf"):
        raise ValueError(
            f"Unknown label type: y holds {[others[0], *texts[:1]]}. Make the labels all text, "
            "all whole numbers or all booleans."
        )
    if others:
        check_classification_targets(np.array(others[:20]))
    spellings: dict[str, str] = {}
    for text in texts:
        if spellings.setdefault(plain_text(text), text) != text:
            raise ValueError(
                f"y spells one label in two ways, {spellings[plain_text(text)]!a} and "
                f"{text!a}. Make them the same."
            )
    return labels


def number_labels(
    labels: Labels, hosts: Hosts = ALONE, earlier: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give the classes of all hosts in their order, and each label's place among them.

    Chains that go on keep the order of their `earlier` classes.
    """
    mine, places = labels.present()
    is_text = isinstance(mine[0], str)
    declared = [x for x in labels.distinct if x is not None] if labels.kind == "ordered" else []
    own = list(map(str, mine)) if is_text else np.array(mine, labels.dtype)
    kinds, parts = zip(*hosts.gather(([is_text, list(map(str, declared))], own)), strict=True)
    if any(kind != kinds[0] for kind in kinds):
        raise ValueError("y has other types or orders in some processes. Give it one type.")
    if is_text:
        cells = sort_levels({cell for part in parts for cell in part})
        check_labels(Labels.create(None, cells))
        warn_of_case("y", list(map(plain_text, cells)))
        classes = np.array(cells, object if labels.dtype is None else str)
    else:
        classes = np.unique(np.concatenate(parts))
    if earlier is not None and set(earlier.tolist()) == set(classes.tolist()):
        declared = earlier.tolist()
    if declared:
        classes = classes[np.argsort([declared.index(cell) for cell in classes.tolist()])]
    numbers = {cell: number for number, cell in enumerate(classes.tolist())}
    return classes, np.array([numbers[cell] for cell in mine])[places]


def find_classes(y: Column, classes: np.ndarray) -> np.ndarray:
    """Give each label's place among the trained `classes`, or a negative number if it has none."""
    cells, places = y.labels().present()
    refuse_rows("y is missing", places < 0)
    exact = {cell: number for number, cell in enumerate(classes.tolist())}
    loose = match_levels("y", list(map(level_name, classes.tolist())), cells)
    return np.array([exact.get(*pair) for pair in zip(cells, loose, strict=True)])[places]
