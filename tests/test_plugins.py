"""A detector, a network and a format each take one new module and one line."""

import shutil
import sys

from helpers import ROOT, open_store, run_command, set_params

DETECTOR = """
def compute_saliency(image):
    return image[..., 0] / image.max().astype("float32")
"""
NETWORK = """
from torch import nn
from pseudosal.models.losses import compute_cross_entropy_loss as compute_loss

class Network(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 1, 1)

    def forward(self, images):
        return super().forward(images.permute(0, 3, 1, 2) / 64 - 2)
"""
FORMAT = """
from pseudosal.storage.files import write_text
from pseudosal.storage.formats import DatasetWriter

class Writer(DatasetWriter):
    def add_image(self, example):
        write_text(self.directory / f"{example.name}.txt", str(len(example.objects)))

    def write_index(self):
        write_text(self.directory / "classes.txt", self.classes[0])
"""
PROGRAM = """
from pathlib import Path
from pseudosal.stages import run_stage
for address in "scan", "detect@red", "export", "train@linear":
    run_stage(Path(), address)
"""


def test_new_modules_are_discovered(workspace, tmp_path):
    package = shutil.copytree(ROOT / "pseudosal", tmp_path / "source/pseudosal")
    (package / "kernels/detectors/red.py").write_text(DETECTOR)
    (package / "models/networks/linear.py").write_text(NETWORK)
    (package / "storage/formats/counts.py").write_text(FORMAT)
    params = package / "pipeline/config/params.py"
    network_line = "    linear: Training = Training(learning_rate=0.1, least_steps=40)\n"
    text = params.read_text().replace("    bcnet: Bcnet", f"{network_line}    bcnet: Bcnet")
    params.write_text(text.replace("    coco: bool", "    counts: bool = False\n    coco: bool"))
    set_params(workspace, {"export.counts": True, "export.snap": False})
    run_command(sys.executable, "-c", PROGRAM, cwd=workspace, PYTHONPATH=str(package.parent))
    assert open_store(workspace, "detect/red").read("saliency", 0).max() == 255
    assert (workspace / "outputs/formats/00.png.txt").read_text() == "1"
    assert (workspace / "outputs/models/linear/model.safetensors").exists()
    assert "[bcnet, linear, rmmdf]" in (workspace / "dvc.yaml").read_text()
