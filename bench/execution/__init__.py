"""Share a scan's chunks among cores, GPUs and a cluster's workers."""
