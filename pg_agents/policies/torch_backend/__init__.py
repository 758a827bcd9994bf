"""Autograd implementations of the protocols in `policies/protocols.py`, for any SB3 policy."""
