"""The Gibbs sampler of one chain, for any family and terms. Pure JAX."""
