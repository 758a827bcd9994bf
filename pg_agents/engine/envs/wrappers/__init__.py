"""Compiled implementations of Gymnasium wrappers and of SB3's Monitor, one in each module."""
