"""Scores against ground truth, the quality verdict on a dataset, and per-image traces."""
