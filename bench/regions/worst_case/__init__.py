"""Worst-case analysis of linear methods over all L-smooth, μ-strongly convex functions, in any dimension."""
