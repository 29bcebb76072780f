"""Reading and writing images and masks."""
