"""Tables of runs, and how they were made."""
