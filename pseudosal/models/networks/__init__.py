"""One module for each trainable network, named after its parameter group under `train`.

A module defines `Network`, an `nn.Module` from uint8 images (B, H, W, 3) to logits (B, heads, h, w)
whose first head is the prediction, and `compute_loss(logits, labels, ...)`. Both receive, by name,
the group's parameters that appear in their signatures.
"""
