"""Estimators: host code for data, checks, defaults and results."""
