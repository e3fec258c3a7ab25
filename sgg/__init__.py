"""The scene graph framework: data, features, relation models, training and evaluation."""

import os

# Without huge pages, a CPU spends a quarter of a detector's time on faults in the large tensors that it allocates.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
