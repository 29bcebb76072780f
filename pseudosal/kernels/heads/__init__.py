"""Logistic heads on frozen features, shared by refinement and inference."""
