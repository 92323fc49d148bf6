"""The NumPyro distributions of a forest's sum and of its leaves."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from jaxbart.adapters.stacks import check_shape, map_stack
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.scales import tally_leaves
from jaxbart.forest.sweep import ForestState, sample_prior
from jaxbart.programs import compiled


class _OfTrees(constraints.ParameterFreeConstraint):
    """Trees are discrete. Saying so makes NUTS refuse a forest, which it would take for flat."""

    is_discrete = True
    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return jnp.isfinite(value).all(axis=-1)


class _OfForests(Distribution):
    """The last axis of a value belongs to one forest, and other axes of an event to a stack."""

    pytree_data_fields = ("prior",)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.independent(_OfTrees(), self.event_dim - 1)


@compiled
def _prior_fits(keys: Array, prior: ForestPrior, bins: Bins) -> Array:
    return jax.lax.map(lambda key: sample_prior(key, prior, bins).fit, keys)


class BART(_OfForests):
    """The sums of forests at some rows. Use it outside any plate, under `ForestGibbs`.

    Parameters
    ----------
    prior : ForestPrior
        Its `scale` may depend on other sites. Its other settings and `bins` may not.
    bins : Bins
    shape : tuple of int
        The site holds this many independent forests, and its value is `(*shape, row)`.
    """

    pytree_data_fields = ("bins",)

    def __init__(self, prior: ForestPrior, bins: Bins, shape: tuple[int, ...] = ()) -> None:
        self.prior, self.bins = prior, bins
        super().__init__(event_shape=(*check_shape(shape), bins.num_rows))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw from the prior."""
        shape = self.shape(sample_shape)
        keys = jax.random.split(key, shape[:-1]).reshape(-1, *key.shape)
        return _prior_fits(keys, self.prior, self.bins).reshape(shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Give 0. The sums do not show the trees, so `ForestGibbs` adds the leaves' prior."""
        return jnp.zeros(jnp.shape(value)[: -self.event_dim])


class LeafTallies(_OfForests):
    """All that the leaves of a `BART` say of its prior's scale, as a site of their own.

    A forest has three numbers: how many leaves it has, their total energy, and its `log_stretch`.
    """

    def __init__(self, forests: BART) -> None:
        self.prior = forests.prior
        super().__init__(event_shape=(*forests.event_shape[:-1], 3))

    @staticmethod
    def of(trees: ForestState, prior: ForestPrior) -> Array:
        """Give the value of the site."""

        def tally(one: ForestState) -> Array:
            return jnp.append(
                tally_leaves(one.forest, prior.leaves(one.log_stretch)), one.log_stretch
            )

        return map_stack(tally, trees, trees.fit.shape[:-1])

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Give a value to trace the model with. A chain replaces it by that of its own trees."""
        return jnp.ones(self.shape(sample_shape), jnp.float32)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Give the log prior of the leaves, up to terms that are free of the scale."""
        count, energy, log_stretch = jnp.unstack(value, axis=-1)
        each = count * self.prior.leaves(log_stretch).log_density(energy / count)
        return each.sum(axis=range(1 - self.event_dim, 0))
