"""From a request to groups of runs that share one compiled program."""
