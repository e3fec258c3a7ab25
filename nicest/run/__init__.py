"""A run: its stages, its cache and its output folder."""
