"""A PyTorch dataset of a workspace's images and labels."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.pipeline.workspace import Workspace

Transform = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class LabelDataset(Dataset[tuple[Tensor, Tensor]]):
    """The kept (image, label) pairs of a workspace.

    Both are float32 tensors in [0, 1] at the resized, square size: (3, H, W) and (1, H, W).

    Parameters
    ----------
    directory : path-like
        A workspace that has been labelled. The original images are not needed.
    transform : callable, optional
        Maps (image, label) to (image, label), like torchvision's v2 transforms. It receives a
        ``tv_tensors.Image`` and a ``tv_tensors.Mask``, so geometric transforms apply to both,
        and color transforms only to the image.

    Attributes
    ----------
    ids : list of str
        The image id of each pair.
    confidence : (N,) ndarray of float32
        The confidence of each label, for weighting or filtering.

    Examples
    --------
    After ``pseudosal label photos work``:

    >>> loader = torch.utils.data.DataLoader(LabelDataset("work"), batch_size=4)
    >>> images, labels = next(iter(loader))
    >>> images.shape[:2], labels.shape[:2]
    (torch.Size([4, 3]), torch.Size([4, 1]))
    """

    def __init__(self, directory: str | PathLike[str], transform: Transform | None = None) -> None:
        self.transform = transform
        workspace = Workspace(Path(directory))
        self._images, self._labels = workspace.open_store("ingest"), workspace.open_store("fuse")
        self._rows = np.flatnonzero(self._labels.read("keep"))
        self.ids: list[str] = self._labels.read("image")[self._rows].tolist()
        self.confidence: np.ndarray = self._labels.read("confidence")[self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        row = int(self._rows[index])
        pixels = self._images.read("pixels", row)
        label = resize_image(self._labels.read("label", row), *pixels.shape[:2])
        image, mask = torch.from_numpy(pixels).permute(2, 0, 1), torch.from_numpy(label)[None]
        if self.transform is None:
            return image / 255, mask / 255
        from torchvision import tv_tensors  # Slow to import.

        return self.transform(tv_tensors.Image(image / 255), tv_tensors.Mask(mask / 255))
