"""Control runs of chains on the host: stages, checkpoints, restarts and the verdict."""
