"""The frozen half of a model, and the stores that hold what it computes."""
