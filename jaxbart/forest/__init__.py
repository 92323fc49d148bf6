"""Pure single-chain JAX: heap trees, priors, moves, the sweep and evaluation."""
