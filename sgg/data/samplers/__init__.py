"""Samplers draw the images and pairs to train on. DATALOADER.SAMPLER chooses one."""
