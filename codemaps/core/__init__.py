"""Codemaps, lattices and region kernels: arrays in, arrays out."""
