"""Training a network on the labels."""
