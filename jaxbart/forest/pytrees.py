"""Change the parts of a pytree that are of one class."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

Part = TypeVar("Part")


def map_parts(kind: type[Part], function: Callable[[Part], Any], tree: Any) -> Any:
    """Apply `function` to each instance of `kind` in `tree`."""

    def is_part(part: Any) -> bool:
        return isinstance(part, kind)

    return jax.tree.map(lambda x: function(x) if is_part(x) else x, tree, is_leaf=is_part)


def list_parts(kind: type[Part], tree: Any) -> list[Part]:
    """List the instances of `kind` in `tree`."""
    parts = jax.tree.leaves(tree, lambda part: isinstance(part, kind))
    return [part for part in parts if isinstance(part, kind)]
