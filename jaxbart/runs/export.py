"""Hand draws to ArviZ, which is optional."""

from typing import Any

import numpy as np


def to_arviz(groups: dict[str, Any], classes: np.ndarray | None) -> Any:
    """Give ArviZ's container for `groups` of `(chain, draw, ...)` arrays."""
    import arviz

    by_class = groups["posterior"]["f"].ndim == 4 and classes is not None
    labels: dict[str, Any] = {"dims": {"f": ["f_row", "class"] if by_class else ["f_row"]}}
    labels["dims"] |= {name: ["row"] for name in groups.get("log_likelihood", {})}
    labels["coords"] = {"class": classes} if by_class else {}
    # Python 3.11 gets ArviZ 0, which takes each group as an argument.
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **labels)
    return arviz.from_dict(groups, **labels)
