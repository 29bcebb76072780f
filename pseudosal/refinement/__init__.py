"""Refinement of the sources' raw maps, with or without the user's corrections."""
