"""Read a user's class labels, or say what is wrong with them."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxbart.estimators.cells import is_blank, is_missing, plain_text
from jaxbart.estimators.inputs import refuse_rows, require_outcome
from jaxbart.estimators.tables import unmask
from jaxbart.hosts import Hosts


def check_labels(y: Any, num_rows: int) -> np.ndarray:
    """Give one label per row: all of them text, or all of one NumPy type."""
    require_outcome(y)
    labels = np.asarray(unmask(y))
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        labels = np.array(y, object)  # Or a NaN or a number beside the text would become text.
    if labels.shape not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f"X has {num_rows} rows, but y has shape {labels.shape}.")
    labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind in "OU":
        return _check_objects(labels)
    refuse_rows("y is NaN or infinity", ~np.isfinite(labels))
    check_classification_targets(np.unique(labels)[:20])
    if labels.dtype.kind == "f":
        refuse_rows("Unknown label type: y is continuous", labels != labels.round())
    return labels


def number_labels(labels: np.ndarray, hosts: Hosts) -> tuple[np.ndarray, np.ndarray]:
    """Give the sorted classes of all hosts, and each label's place among them."""
    mine, index = np.unique(labels, return_inverse=True)
    parts = hosts.gather(mine)
    if len({part.dtype.kind in "OU" for part in parts}) > 1:
        raise ValueError("y is text in some processes, but not in all. Give it one type.")
    classes = np.unique(np.concatenate(parts))
    return check_labels(classes, len(classes)), np.searchsorted(classes, mine)[index]


def _check_objects(labels: np.ndarray) -> np.ndarray:
    cells = labels.tolist()
    refuse_rows("y is missing", np.array([is_missing(cell) or is_blank(cell) for cell in cells]))
    distinct = list(dict.fromkeys(cells))
    texts = [cell for cell in distinct if isinstance(cell, str)]
    if not texts and np.array(distinct).dtype != object:
        return check_labels(np.array(cells), len(cells))
    if others := [cell for cell in distinct if not isinstance(cell, str)]:
        raise ValueError(
            f"Unknown label type: y holds {[others[0], *texts[:1]]}. Make the labels all text, "
            "all whole numbers or all booleans."
        )
    spellings: dict[str, str] = {}
    for text in texts:
        if spellings.setdefault(plain_text(text), text) != text:
            raise ValueError(
                f"y spells one label in two ways, {spellings[plain_text(text)]!a} and "
                f"{text!a}. Make them the same."
            )
    return labels
