"""Relation models, one in each file. A context lets each object see the others, and a head scores the pairs.

context.py, heads.py and model.py hold their base classes, and layers/ what several models share.
"""
