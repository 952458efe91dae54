"""One module per command. Each defines `command`, and imports JAX or pandas only inside it."""
