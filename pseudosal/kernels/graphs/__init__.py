"""Region segmentation, graph algorithms and solvers used by the detectors."""
