"""Annotations, their readers and statistics, and the batches that are drawn from them."""
