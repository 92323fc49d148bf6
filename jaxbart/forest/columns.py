"""The prior on a split's column: its mass, renormalised over the columns with a cut left.

Scanning every column for every node would be slow, and taking the used-up mass from the total
cancels when one column holds nearly all of it. So columns are ranked by mass, and tier `t`
leaves out the `t` heaviest. A node works in the tier led by its heaviest open column. No
used-up column in that tier outweighs the leader, so the open share of the tier is at least
`1 / max_depth` and nothing cancels.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxbart.forest.boxes import Box
from jaxbart.forest.trees import trailing_zeros

# The sparse prior leaves an unused column so little mass that it is hardly ever proposed. So some
# proposals are even over the long shots: the columns whose log mass the data could still outweigh.
LONG_SHOT_SHARE = 0.15
LONG_SHOT_RANGE = 40.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ColumnTable:
    """The columns' prior masses, arranged by tier.

    Attributes
    ----------
    log_mass : Array, shape (column,)
        Minus infinity for a column that no tree may use.
    rank : Array, shape (column,)
        0 for the heaviest column, and the number of tiers for those that lead none.
    tier_log_mass : Array, shape (tier,)
    cumulative : Array, shape (tier + 1, column)
        The distribution function within each tier and then of long shots, in units of 2**-31.
    num_usable, num_long_shots : Array, shape ()
    """

    log_mass: Array
    rank: Array
    tier_log_mass: Array
    cumulative: Array
    num_usable: Array
    num_long_shots: Array

    @classmethod
    def create(cls, log_mass: Array, max_depth: int) -> "ColumnTable":
        """Arrange `log_mass`. A node that may split has used up under `max_depth` columns."""
        num_tiers = min(max_depth, len(log_mass))
        tiers = jnp.arange(num_tiers, dtype=jnp.int32)
        leaders = lax.top_k(log_mass, num_tiers)[1]
        rank = jnp.full(log_mass.shape, num_tiers, jnp.int32).at[leaders].set(tiers)
        members = jnp.where(rank >= tiers[:, None], log_mass, -jnp.inf)
        tier_log_mass = logsumexp(members, axis=1)
        share = jnp.where(members > -jnp.inf, jnp.exp(members - tier_log_mass[:, None]), 0)
        is_long_shot = log_mass > tier_log_mass[0] - LONG_SHOT_RANGE
        num_long_shots = is_long_shot.sum(dtype=jnp.int32)
        share = jnp.vstack([share, is_long_shot / num_long_shots.astype(jnp.float32)])
        steps = jnp.round(share * 2.0**31).astype(jnp.uint32)
        cumulative = jnp.cumsum(steps, axis=1, dtype=jnp.uint32)
        num_usable = jnp.sum(log_mass > -jnp.inf, dtype=jnp.int32)
        return cls(log_mass, rank, tier_log_mass, cumulative, num_usable, num_long_shots)

    def log_share(self, column: Array, tier: Array) -> Array:
        """Give the log of a column's share of a tier that holds it."""
        tier_log_mass = self.tier_log_mass.at[tier].get(mode="clip")
        return self.log_mass.at[column].get(mode="clip") - tier_log_mass

    def propose(self, bits: Array, uniform: Array, tier: Array) -> Array:
        """Draw a column of `tier` or, now and then, a long shot."""
        return self.draw(bits, jnp.where(uniform < LONG_SHOT_SHARE, len(self.tier_log_mass), tier))

    def log_proposal(self, column: Array, tier: Array) -> Array:
        """Give the log chance that `propose` gives a column which `tier` holds."""
        log_mass = self.log_mass.at[column].get(mode="clip")
        is_long_shot = log_mass > self.tier_log_mass[0] - LONG_SHOT_RANGE
        even = jnp.log(LONG_SHOT_SHARE * is_long_shot / self.num_long_shots.astype(jnp.float32))
        return jnp.logaddexp(math.log(1 - LONG_SHOT_SHARE) + self.log_share(column, tier), even)

    def draw(self, bits: Array, tier: Array) -> Array:
        """Turn 32 random bits into a column of `tier`, which may be used up in the node."""
        size = len(self.log_mass)

        def bisect(step: Array, column: Array) -> Array:
            beyond = column + (1 << (size.bit_length() - 1 - step))
            mass_below = self.cumulative.ravel().at[tier * size + beyond - 1].get(mode="clip")
            return jnp.where((beyond < size) & (mass_below <= bits >> 1), beyond, column)

        return lax.fori_loop(0, size.bit_length(), bisect, jnp.zeros_like(tier))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Room:
    """What is left to split on in one node of each tree.

    Attributes
    ----------
    num_open : Array, shape (tree,)
        The number of usable columns with a cut left.
    tier : Array, shape (tree,)
    closed_share : Array, shape (level, tree)
        The share of the tier that each level of the box has used up.
    open_share : Array, shape (tree,)
    """

    num_open: Array
    tier: Array
    closed_share: Array
    open_share: Array

    @classmethod
    def of(cls, box: Box, table: ColumnTable) -> "Room":
        """Find what is left in `box`."""
        closed = box.low == box.high
        rank = table.rank.at[box.column].get(mode="clip")
        closed_ranks = jnp.where(closed, 1 << rank, 0)
        tier = trailing_zeros(~lax.reduce(closed_ranks, jnp.int32(0), lax.bitwise_or, [0]))
        share = jnp.where(closed & (rank > tier), jnp.exp(table.log_share(box.column, tier)), 0)
        num_open = table.num_usable - closed.sum(axis=0, dtype=jnp.int32)
        return cls(num_open, tier, share, 1 - share.sum(axis=0))
