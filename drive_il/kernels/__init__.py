"""Compiles plain Python functions with Numba, for the CPU and for CUDA."""
