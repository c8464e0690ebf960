"""Planning and launching many runs: grids and searches."""
