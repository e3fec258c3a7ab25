"""The scene graph framework: data, features, relation models, training and evaluation."""

import os

# Without huge pages, a CPU spends a quarter of a detector's time on faults in the large tensors that it allocates.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# glibc hands freed blocks back to the system, which faults them in again, until it has seen one larger block freed (of
# up to 32 MB). Showing it one at once saves a tenth of a ViT's time on a CPU. These pages are never touched.
bytes(31 * 2**20)
