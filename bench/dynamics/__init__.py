"""One method's step on one problem, and what can be read from it."""
