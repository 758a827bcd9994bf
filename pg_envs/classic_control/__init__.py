"""Gymnasium's classic control envs as `Dynamics`, with the same order and precision of operations."""
