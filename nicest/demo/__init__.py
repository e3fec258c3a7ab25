"""A small drawn world in which the true labels are known, so that NICE can be checked against them."""
