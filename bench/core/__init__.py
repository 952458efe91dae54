"""What every layer uses: checks of input, settings, grids, memory and threads."""
