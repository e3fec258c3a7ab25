"""Running models: the training loop, inference and checkpoints."""
