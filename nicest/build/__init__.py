"""Builders: they read the config, so that the modules that they make take plain arguments."""
