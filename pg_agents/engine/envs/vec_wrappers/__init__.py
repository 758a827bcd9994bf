"""Compiled implementations of SB3's VecEnv wrappers, one in each module."""
