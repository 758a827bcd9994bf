"""The compiled VecEnv, and its synchronization with the Python envs."""
