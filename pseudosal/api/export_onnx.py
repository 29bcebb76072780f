"""`pseudosal onnx`: export a network and its backbone as one self-contained ONNX file."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from pseudosal.errors import PseudosalError
from pseudosal.inference.model_directory import load_backbone, load_model
from pseudosal.models.backbones import FrozenViT
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.storage.files import replace_atomically


class _ChannelsFirst(nn.Module):
    """Adapts a segmenter to the usual ONNX input: (N, 3, S, S) in [0, 1]."""

    def __init__(self, segmenter: nn.Module) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return self.segmenter(255 * image.permute(0, 2, 3, 1))


def export_onnx(path: Path, model_directory: Path | None, backbone_weights: Path | None) -> int:
    """Export a model and its backbone to ONNX.

    Parameters
    ----------
    path : Path
        The file to write.
    model_directory : Path or None
        The model to export. None selects the pretrained network.
    backbone_weights : Path or None
        A local file of the backbone's weights.

    Returns
    -------
    int
        The height and width, in pixels, of the exported network's input.
    """
    if not find_spec("onnxscript"):
        raise PseudosalError("this needs ONNX's exporter: pip install 'pseudosal[onnx]'")
    if path.exists() and path.suffix != ".onnx":
        raise PseudosalError(f"{path} would be overwritten: give a name that ends in .onnx")
    directory = model_directory or PRETRAINED_DIRECTORY
    model = load_model(directory)
    backbone = load_backbone(model, directory, backbone_weights, FrozenViT)
    canvas = model.config.canvas
    size = canvas if backbone else model.config.architecture.get("size", canvas)
    network = _ChannelsFirst(model.build_segmenter(backbone)).cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replace_atomically(path) as temporary, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(2, 3, size, size),),
            temporary,
            input_names=["image"],
            output_names=["mask", "confidence"],
            dynamic_shapes=[{0: torch.export.Dim("N")}],
            external_data=False,
            verbose=False,
        )
    return size
