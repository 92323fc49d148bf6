"""Learn parameters beside a forest, by stochastic gradients of their marginal likelihood.

By Fisher's identity, that gradient is the posterior mean of the gradient given the forest. So each
sweep gives one noisy gradient, and no gradient passes through the trees.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxbart.adapters.finite import require_finite
from jaxbart.adapters.stacks import check_shape, start_stack, step_stack
from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState


class LearnerState(NamedTuple):
    """The parameters, the forest, and the optimiser's own state."""

    params: Any
    trees: ForestState
    optimizer: Any


@dataclass(frozen=True)
class ForestLearner:
    """Maximise the marginal likelihood of `params`, with the forest integrated out.

    Parameters
    ----------
    log_likelihood : callable
        `log_likelihood(params, fit)` is the sum over all rows, for any pytree `params`; it may add
        a penalty. JAX must be able to differentiate it in both arguments.
    optimizer : optax.GradientTransformation
        It minimises minus the log-likelihood per row. The gradients are noisy, so let its learning
        rate decay.
    prior : ForestPrior
    bins : Bins
    shape : tuple of int
        The model has this many independent forests, and `fit` is `(*shape, row)`.
    """

    log_likelihood: Callable[[Any, Array], Array]
    optimizer: optax.GradientTransformation
    prior: ForestPrior
    bins: Bins
    shape: tuple[int, ...] = ()

    def init(self, key: Array, params: Any) -> LearnerState:
        """Start from `params` and a forest of zeros."""
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, float)), params)
        trees = start_stack(sweep.init, key, self.prior, self.bins, check_shape(self.shape))
        return LearnerState(params, trees, self.optimizer.init(params))

    def sample(self, key: Array, state: LearnerState) -> LearnerState:
        """Update the forest alone, which draws from its posterior given the parameters."""
        given = jax.tree_util.Partial(self.log_likelihood, state.params)
        return state._replace(trees=step_stack(key, state.trees, self.prior, self.bins, given)[0])

    def step(self, key: Array, state: LearnerState) -> tuple[LearnerState, Array]:
        """Update the forest and then the parameters. Gives the loss per row too."""
        trees = self.sample(key, state).trees

        def loss(params: Any) -> Array:
            return -self.log_likelihood(params, trees.fit) / self.bins.num_rows

        value, grad = jax.value_and_grad(loss)(state.params)
        updates, inner = optax.with_extra_args_support(self.optimizer).update(
            grad, state.optimizer, state.params, value=value, grad=grad, value_fn=loss
        )
        params = optax.apply_updates(state.params, updates)
        require_finite("the parameters or their loss", (params, value))
        return LearnerState(params, trees, inner), value

    def standard_errors(self, key: Array, state: LearnerState, num_sweeps: int = 2000) -> Any:
        """Give the standard errors of a few learned parameters, as a pytree like them.

        The information is what it would be if the forest were known, less the variance of the
        gradient over `num_sweeps` draws of the forest (Louis 1982). Where the data cannot tell
        parameters from each other or from the forest, errors are huge or NaN.
        """
        flat, unravel = ravel_pytree(state.params)
        score = jax.grad(lambda flat, fit: self.log_likelihood(unravel(flat), fit))

        def add(carry: tuple[LearnerState, Array], key: Array) -> tuple[Any, Array]:
            state = self.sample(key, carry[0])
            curvature = carry[1] - jax.jacfwd(score)(flat, state.trees.fit) / num_sweeps
            return (state, curvature), score(flat, state.trees.fit)

        start = state, jnp.zeros((flat.size, flat.size), flat.dtype)
        (_, curvature), scores = lax.scan(add, start, jax.random.split(key, num_sweeps))
        with jax.default_matmul_precision("highest"):
            information = curvature - jnp.cov(scores, rowvar=False)
        return unravel(jnp.sqrt(jnp.diag(jnp.linalg.inv(information))))
