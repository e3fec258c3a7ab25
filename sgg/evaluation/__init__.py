"""Predictions and their metrics. Nothing here needs torch."""
