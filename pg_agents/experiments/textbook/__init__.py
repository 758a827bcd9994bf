"""The figures of Sutton & Barto's book."""
