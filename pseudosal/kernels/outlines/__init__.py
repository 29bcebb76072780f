"""Refinement of a coarse map's outline along image edges, matting, and splitting into objects."""
