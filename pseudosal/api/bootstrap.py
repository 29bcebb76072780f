"""`pseudosal bootstrap`: train the pretrained network from unlabelled images and the backbone."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from pseudosal.errors import PseudosalError
from pseudosal.inference.model_directory import load_model, save_model
from pseudosal.pipeline.config.params import Params
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.scaffold import initialize_workspace
from pseudosal.stages import reproduce_stages
from pseudosal.storage.files import publish_directory, write_text

# The paper's method: the four detectors, MVA rounds, weeding by consistency, dynamic fusion.
FIRST_GENERATION: dict[str, Any] = {
    "refine": {
        "attention": False,
        "head_start": False,
        "grid": 88,
        "mva": True,
        "learning_rates": [0.002, 0.002],
        "epochs": 3,
        "batch": 8,
    },
    "weed": {"least_confidence": 0},
}


def _build_generation(grid: int, **training: float) -> dict[str, Any]:
    """Return the parameters that train on the previous network's maps and the attention maps."""
    return {
        "detect": {"methods": []},
        "refine": {"grid": grid},
        "weed": {"least_confidence": 0.5},
        "train": {"bcnet": {"streams": 0, "held_out": 0} | training},
    }


# The detectors miss parts that touch the border, such as a torso. Two short generations that favor
# recall recover those parts, and two longer ones restore precision.
GENERATIONS = [
    FIRST_GENERATION,
    _build_generation(88, epochs=2, beta_squared=3, dropout=0.7),
    _build_generation(88, epochs=2, beta_squared=1, dropout=0.7),
    _build_generation(176, epochs=4),
    _build_generation(176, epochs=4, dropout=0.6, decoder_steps=150),
]
PREDICTION_FEATURES = {"size": 280, "least_variety": 0.42}  # A sixth fewer patches than in `embed`.

logger = logging.getLogger(__name__)


def bootstrap_network(images: Path, directory: Path) -> Path:
    """Label `images` and train BCNet repeatedly, with no earlier weights of pseudosal's.

    A later call resumes, from the last finished generation and within the interrupted stage.

    Parameters
    ----------
    images : Path
        A directory of unlabelled images.
    directory : Path
        The workspace, whose parameters this function owns.

    Returns
    -------
    Path
        The final model's directory.
    """
    generations = directory / "generations"
    if (directory / "params.yaml").exists() and not generations.is_dir():
        raise PseudosalError(f"{directory} is another workspace: choose an empty directory")
    generations.mkdir(parents=True, exist_ok=True)
    initialize_workspace(directory, {"images": images}, None)
    for number, values in enumerate(GENERATIONS, 1):
        if not (generations / str(number)).exists():
            logger.info(f"Generation {number} of {len(GENERATIONS)}")
            _train_generation(Workspace(directory), number, values)
    model = load_model(generations / str(len(GENERATIONS)))
    assert model.config.features
    features = model.config.features.model_copy(update=PREDICTION_FEATURES)
    config = model.config.model_copy(update={"features": features})
    save_model(directory / "pretrained", replace(model, config=config))
    return directory / "pretrained"


def _train_generation(workspace: Workspace, number: int, values: dict[str, Any]) -> None:
    previous = f"generations/{number - 1}/model.safetensors" if number > 1 else None
    refine = values["refine"] | {"pretrained_weights": previous}
    params = Params.model_validate(values | {"scan": workspace.params.scan, "refine": refine})
    write_text(workspace.root / "params.yaml", params.render_yaml())
    reproduce_stages(workspace.root, "train@bcnet")
    staging = workspace.private / "generation"
    shutil.copytree(workspace.outputs / "models/bcnet", staging, dirs_exist_ok=True)
    publish_directory(staging, workspace.root / "generations" / str(number))
