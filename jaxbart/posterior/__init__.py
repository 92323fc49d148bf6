"""The draws of a fit, and what they predict. Host code."""
