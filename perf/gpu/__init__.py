"""Checks of the GPU's code: on a card with `make gpu`, and without one by compiling, counting and rehearsing."""
