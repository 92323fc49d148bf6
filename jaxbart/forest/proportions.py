"""The splitting proportions, and their exact update under the sparse prior.

A node renormalises the proportions over the features it has not used up, so the plain
conjugate Dirichlet update is wrong. Write the proportions as `g / sum(g)` with independent
gamma `g`, and give each split a latent time `u ~ Exp(mass of g open there)`. Then
`g[j] ~ Gamma(concentration / p + count[j], rate = 1 + sum of the u where j is open)`.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxbart.forest.boxes import Box, fold_splits
from jaxbart.forest.columns import ColumnTable, Room
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.trees import Forest
from jaxbart.forest.variates import log_gamma_variates, to_uniform

Tally = tuple[Array, Array, Array, Array]

GRID_SIZE = 32  # Candidates for the concentration in one update.
COUNT_BLOCK = 32  # Factors of the rising factorials taken at a time.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Proportions:
    """The splitting proportions of one chain.

    Attributes
    ----------
    log_proportions : Array, shape (feature,)
    concentration : Array, shape ()
        The total of the Dirichlet parameters. Only the sparse prior uses it.
    table : ColumnTable
        The proportions as the tree moves read them.
    """

    log_proportions: Array
    concentration: Array
    table: ColumnTable

    @classmethod
    def create(cls, log_weights: Array, concentration: Array, prior: ForestPrior) -> "Proportions":
        """Normalise `log_weights` and share them out among each feature's columns."""
        log_proportions = jax.nn.log_softmax(log_weights, where=prior.is_feature)
        log_mass = log_proportions[prior.feature_of_column] + prior.log_column_share
        return cls(log_proportions, concentration, ColumnTable.create(log_mass, prior.max_depth))


def sample_proportions(key: Array, prior: ForestPrior) -> Proportions:
    """Draw the proportions and their concentration from the sparse prior."""
    share_key, weight_key = jax.random.split(key)
    size, concentration = prior.num_features, prior.concentration
    if prior.sample_concentration:
        share = to_uniform(jax.random.bits(share_key, (), jnp.uint32)) ** 2
        concentration = size * share / (1 - share)
    shapes = jnp.full_like(prior.log_proportions, concentration / size)
    log_weights = log_gamma_variates(weight_key, shapes)
    return Proportions.create(log_weights, concentration, prior)


def update_proportions(
    key: Array, proportions: Proportions, forest: Forest, prior: ForestPrior
) -> Proportions:
    """Draw the proportions, and the concentration unless it is fixed, given the trees."""
    total_key, time_key, shape_key, weight_key = jax.random.split(key, 4)
    concentration, size = proportions.concentration, prior.num_features
    # Times are in units of 1 / sum(g), whose log can be -1e6 and would swamp them.
    log_total = log_gamma_variates(total_key, concentration)
    counts, log_times = _open_times(time_key, proportions.table, forest, prior)
    if prior.sample_concentration:
        log_rates = jax.nn.softplus(log_times - log_total)
        concentration = size * _draw_shape(shape_key, concentration / size, counts, log_rates)
    log_weights = log_gamma_variates(weight_key, concentration / size + counts)
    log_rates = jnp.logaddexp(log_total, log_times)
    least = log_rates.min(where=prior.is_feature, initial=jnp.inf)
    return Proportions.create(log_weights - (log_rates - least), concentration, prior)


def _open_times(
    key: Array, table: ColumnTable, forest: Forest, prior: ForestPrior
) -> tuple[Array, Array]:
    """Give each feature's split count, and the log of the total time for which it is open.

    A split's time goes to every column in its tier, and is taken back from the used-up ones.
    Times a column's mass, neither term exceeds the split's unit exponential, so rounding moves
    the log density by about 1e-7 per split at most, however uneven the proportions are.
    """
    tiers = jnp.arange(len(table.tier_log_mass), dtype=jnp.int32)[:, None]

    def add_split(carry: Tally, slot: Array, box: Box) -> Tally:
        turn, counts, tier_times, closed_times = carry
        room, live = Room.of(box, table), slot > 0
        time = jax.random.exponential(jax.random.fold_in(key, turn), slot.shape, jnp.float32)
        time = jnp.where(live, time / room.open_share, 0)
        # Scattering integers gives the same sum in any order, which floats on a GPU do not.
        unit = time.sum() * 2.0**-30
        closed = jnp.round(jnp.where(live, time * room.closed_share / unit, 0)).astype(jnp.int32)
        return (
            turn + 1,
            counts.at[forest.rule(slot)[0]].add(live.astype(jnp.int32)),
            tier_times + jnp.where(room.tier == tiers, time, 0).sum(axis=1),
            closed_times + unit * jnp.zeros_like(counts).at[box.column].add(closed),
        )

    no_mass = jnp.zeros_like(table.log_mass)
    start = jnp.int32(0), no_mass.astype(jnp.int32), jnp.zeros_like(table.tier_log_mass), no_mass
    _, counts, tier_times, closed_times = fold_splits(forest, prior.num_cuts, add_split, start)

    by_tier = jnp.where(tier_times > 0, jnp.log(tier_times) - table.tier_log_mass, -jnp.inf)
    log_times = lax.cumlogsumexp(by_tier).at[table.rank].get(mode="clip")
    taken_back = jnp.exp(jnp.log(closed_times) - table.log_mass - log_times)
    log_times += jnp.where(closed_times > 0, jnp.log1p(-jnp.minimum(taken_back, 1 - 2.0**-23)), 0)

    # Gather each feature's columns; the index past the end pads the shorter lists.
    columns = prior.columns_of_feature
    counts = counts.at[columns].get(mode="fill", fill_value=0).sum(axis=0, dtype=jnp.int32)
    shared = (log_times + prior.log_column_share).at[columns]
    return counts, logsumexp(shared.get(mode="fill", fill_value=-jnp.inf), axis=0)


def _draw_shape(key: Array, present: Array, counts: Array, log_rates: Array) -> Array:
    """Draw the Dirichlet parameter with `g` integrated out, on a random grid through the present.

    The grid is even in the log, and its spacing and position do not depend on the present
    value, so this is a Gibbs step on the continuous parameter and no approximation.
    """
    grid_key, choice_key = jax.random.split(key)
    position, spacing = jax.random.uniform(grid_key, (2,), jnp.float32)
    steps = jnp.arange(GRID_SIZE, dtype=jnp.float32) - jnp.floor(position * GRID_SIZE)
    log_shape = jnp.log(present) + steps * 0.02 * 25**spacing
    shape = jnp.exp(log_shape)

    def add_factors(block: Array, total: Array) -> Array:
        """Sum logs of shape + i, where a difference of log-gammas would cancel."""
        index = block * COUNT_BLOCK + jnp.arange(COUNT_BLOCK, dtype=jnp.int32)[:, None]
        repeats = jnp.sum(counts > index, axis=1, keepdims=True, dtype=jnp.int32)
        return total + jnp.sum(repeats * jnp.log((shape + index) / (1 + index)), axis=0)

    # The prior makes shape / (1 + shape) Beta(1/2, 1); this is its density in the log.
    log_density = jax.nn.log_sigmoid(log_shape) / 2 + jax.nn.log_sigmoid(-log_shape)
    log_density = lax.fori_loop(0, counts.max() // COUNT_BLOCK + 1, add_factors, log_density)
    log_density -= shape * log_rates.sum()
    return shape[jax.random.categorical(choice_key, log_density)]
