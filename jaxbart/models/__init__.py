"""Models: a few lines of Gibbs sampling around the sweep, for one chain."""
