"""Whole models, which go from pixels to a graph by themselves: what they are given, and training and running them."""
