"""A reader for each layout of a data folder, and what they share. None may import torch."""
