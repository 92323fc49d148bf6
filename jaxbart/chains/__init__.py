"""Chains: the one layer that compiles, runs threads, records draws and reports progress."""
