"""Samples episodes of a fixed policy, and measures gradient estimators on them."""
