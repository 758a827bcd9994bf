"""Compiled implementations of the protocols in `policies/off_policy_protocols.py`."""
