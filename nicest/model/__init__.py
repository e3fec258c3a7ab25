"""Whole models: their frozen halves and their checkpoints."""
