"""Handcrafted saliency detectors, one published method per module.

Each defines `compute_saliency(image)`, which maps uint8 RGB (H, W, 3) to float32 (H, W) in [0, 1].
"""

import numpy as np

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.plugins import DETECTORS, load_plugin

MAX_SIZE = 400  # The published constants were tuned at about 400 x 300.


def detect(image: np.ndarray, method: str) -> np.ndarray:
    """Compute the saliency map of one image with a handcrafted detector.

    Parameters
    ----------
    image : (H, W, 3) ndarray of uint8
        RGB. A larger image is processed with its longer dimension reduced to 400 pixels.
    method : {"mc", "hs", "dsr", "rbd"}
        Absorbing Markov chain [1]_, hierarchical saliency [2]_, dense and sparse
        reconstruction [3]_, or robust background detection [4]_.

    Returns
    -------
    saliency : (H, W) ndarray of float32
        In [0, 1]; all zeros for a constant-color image.

    References
    ----------
    .. [1] Jiang, Zhang, Lu, Yang and Yang, "Saliency Detection via Absorbing Markov Chain",
           ICCV 2013.
    .. [2] Yan, Xu, Shi and Jia, "Hierarchical Saliency Detection", CVPR 2013.
    .. [3] Li, Lu, Zhang, Ruan and Yang, "Saliency Detection via Dense and Sparse
           Reconstruction", ICCV 2013.
    .. [4] Zhu, Liang, Wei and Sun, "Saliency Optimization from Robust Background Detection",
           CVPR 2014.

    Examples
    --------
    >>> image = np.full((90, 120, 3), 200, np.uint8)
    >>> image[30:60, 40:80] = 180, 30, 30
    >>> saliency = detect(image, "rbd")
    >>> print(saliency[45, 60].round(), saliency[5, 5].round())
    1.0 0.0
    """
    detector = load_plugin(DETECTORS, method)
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ValueError(f"image must be uint8 RGB (H, W, 3), not {image.dtype} {image.shape}")
    height, width = image.shape[:2]
    scale = min(1, MAX_SIZE / max(height, width))
    scaled = resize_image(image, max(1, round(height * scale)), max(1, round(width * scale)))
    scaled = np.require(scaled, requirements=["C", "W"])  # Compile for one layout.
    if (scaled[0] == scaled[0, 0]).all() and (scaled == scaled[0, 0]).all():
        return np.zeros((height, width), np.float32)
    saliency = detector.compute_saliency(scaled)
    return resize_image(saliency, height, width).clip(0, 1)
