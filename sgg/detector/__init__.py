"""Faster R-CNN with a ResNet or ResNeXt and an FPN, as the published benchmark computes it."""
