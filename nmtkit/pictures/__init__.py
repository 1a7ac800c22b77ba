"""Pictures as the source: from files to grids of features."""
