"""Save and open models and checkpoints. `docs/files.md` defines the format."""
