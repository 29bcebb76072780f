import io

import numpy as np
import zarr
from helpers import NAMES, generate_scene, load_image, measure_iou, run_cli, set_params

from pseudosal.pipeline.workspace import Workspace
from pseudosal.review.previews import Previews


def test_region_aligns_with_cropped_image_without_features(workspace_copy):
    set_params(
        workspace_copy,
        {
            "embed.backbone": None,
            "refine.backbone": "test_resnet",
            "refine.attention": False,
            "refine.head_start": False,
            "train.bcnet.backbone": "test_resnet",
        },
    )
    run_cli("embed", cwd=workspace_copy)
    left_half = np.tile(np.int32([0, 0, 90, 60]), (len(NAMES), 1))
    zarr.create_array(workspace_copy / "stores/images.zarr/box", data=left_half, overwrite=True)
    region = load_image(
        io.BytesIO(Previews(Workspace(workspace_copy)).render_region(0, 0.5, 0.25, 0.5))
    )
    expected = np.pad(generate_scene(0)[1][:, ::2], [(0, 0), (0, 60)])
    assert measure_iou(region * np.uint8(255), expected) > 0.85
