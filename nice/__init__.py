"""NICE: finds missing and noisy predicate labels, and corrects them (NICEST, Section 3)."""

from nice.nsc import correct_labels
from nice.pos_nsd import density_subsets, local_density

__all__ = ["correct_labels", "density_subsets", "local_density"]
