"""NIST: trains a student on the blended knowledge of a head-biased and a tail-biased teacher (NICEST, Section 4)."""
