"""The recipes: named sets of parameter values, with no logic of their own."""

from typing import Any

_PAPER_TRAINING = {"least_steps": 0, "augment": False, "held_out": 0, "snap": False}

RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "fine": {"export": {"fine": True}},
    "paper": {
        "embed": {"backbone": None},
        "refine": {
            "backbone": "resnet101.a1_in1k",
            "attention": False,
            "head_start": False,
            "thresholds": {"mc": 0.31, "hs": 0.36, "dsr": 0.23, "rbd": 0.25},
            "grid": 352,
            "snap": False,
        },
        "weed": {"least_confidence": 0, "binarise": False},
        "fuse": {"route": "criterion", "snap": False},
        "export": {"snap": False, "second_look": False},
        "train": {
            "bcnet": {
                "backbone": "resnet101.a1_in1k",
                "epochs": 50,
                "batch": 20,
                "learning_rate": 1e-4,
                "decay": "epoch",
                "beta_squared": 2,
                "cross_entropy": 0,
                **_PAPER_TRAINING,
            },
            "rmmdf": {
                "light_vgg": False,
                "light_resnet": False,
                "halve": False,
                "f_measure": 0,
                "backbone_rate": 1,
                "size": 256,
                "width": 64,
                "epochs": 5,
                "batch": 4,
                "learning_rate": 1e-3,
                "optimiser": "sgd",
                "decay": "late",
                **_PAPER_TRAINING,
            },
        },
    },
}
