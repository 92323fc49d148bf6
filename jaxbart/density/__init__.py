"""What is particular to densities: their box, their integral and their sampler."""
