"""Agent names, env specifications and keyword arguments."""
