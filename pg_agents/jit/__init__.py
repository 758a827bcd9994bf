"""Compiles plain Python classes with Numba. It is independent of reinforcement learning."""
