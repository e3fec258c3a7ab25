"""Frozen halves describe boxes, and some find them too: detectors go here. FEATURES.MODE chooses one."""
