"""Puts sgg, nice and nist together: settings, stages and the command line."""
