"""Forests beside NumPyro, BlackJAX and Optax. Each module imports its own library."""
