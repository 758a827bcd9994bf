"""Runs a rule on a VecEnv: selects the execution mode, compiles, and updates the SB3 model."""
