"""Keep the core working where a user has made JAX's promotion of ranks or dtypes an error."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def standard_promotion(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run an entry point of the core under JAX's default rules, on which the kernels rely."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return run
