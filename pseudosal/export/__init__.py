"""Outputs derived from final masks: manifests, cutouts and datasets."""
