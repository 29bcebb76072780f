"""Inference of a full-size mask from an image and a model, or from a low-resolution map."""
