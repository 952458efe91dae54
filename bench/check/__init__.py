"""The cross-check against optax."""
