"""Proofs in rational arithmetic, for piecewise quadratics of one variable."""
