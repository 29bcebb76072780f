"""Neural networks and their losses, implemented in PyTorch."""
