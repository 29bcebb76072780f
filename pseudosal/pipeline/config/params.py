"""The parameter schema: each default, valid range and `params.yaml` comment."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from PIL import ImageColor
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pseudosal.plugins import DETECTORS, list_plugins

Fraction = Annotated[float, Field(ge=0, le=1)]
OpenFraction = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Size = Annotated[int, Field(ge=32, le=1024)]
Levels = Annotated[int, Field(ge=3, le=4)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
# YAML reads a directory named 2024 as a number.
Location = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) is int else v)
]
SourceName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]
Color = Annotated[str, AfterValidator(lambda name: ImageColor.getrgb(name) and name)]
Background = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(lambda text: _validate_background(text.lower())),
]
Detector: TypeAlias = Literal[*list_plugins(DETECTORS)]  # type: ignore[valid-type]

FORMAT = 5  # Increment, and update `migration.py`, when a default is added, changed or removed.
DEFAULT_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
ATTENTION_SOURCE, PRETRAINED_SOURCE = "attention", "shipped"
_MIN_STEPS = "minimum training steps; a small dataset is repeated to reach it"
_BACKBONE_RATE = "learning rate multiplier for pretrained weights"
_LEVELS = "ResNet levels to keep; 3 suits a size under 200"
_WEIGHTS = "path of local backbone weights; null downloads them"


def _validate_background(text: str) -> str:
    if not text.isdecimal() and text != "transparent":
        ImageColor.getrgb(text)
    return text


def declare_param(default: Any, comment: str) -> Any:
    """Return a pydantic field with `default`, whose `params.yaml` comment is `comment`."""
    return Field(default, description=comment)


class Group(BaseModel):
    """The parameters of one stage."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def render_yaml(self, key: str = "", indent: str = "") -> str:
        """Return `key` (by default all keys) as `params.yaml` text, with comments."""
        if not key:
            return "".join(self.render_yaml(name, indent) for name in type(self).model_fields)
        if isinstance(value := getattr(self, key), Group):
            return (
                f"\n{indent}# {value.__doc__}\n{indent}{key}:\n"
                f"{value.render_yaml('', indent + '  ')}"
            )
        entry = f"{indent}{key}: {json.dumps(value, ensure_ascii=False)}"
        return f"{entry:<28}  # {type(self).model_fields[key].description}\n"

    @property
    def weights_locations(self) -> dict[str, str | None]:
        """The values of this group's `weights` and `*_weights` parameters."""
        return {key: value for key, value in self if key.endswith("weights")}


class Scan(Group):
    """Input files. Paths are absolute, or relative to this directory."""

    images: Location | None = declare_param(
        None, "image directory; null uses scikit-image's samples"
    )
    corrections: Location | None = declare_param(
        None, "directory of corrected masks, in addition to corrections/"
    )
    masks: Location | None = declare_param(None, "ground-truth masks, used only for scoring")
    test_images: Location | None = declare_param(None, "test images for the networks")
    test_masks: Location | None = declare_param(None, "ground-truth masks of test_images")
    mask_background: Background | None = declare_param(
        None, 'background of ambiguous corrections and ground truth: white, 1, "#rrggbb"...'
    )
    maps: dict[SourceName, Location] = declare_param({}, "extra sources, as {name: map directory}")


class Ingest(Group):
    """Image decoding and resizing."""

    canvas: Size = declare_param(352, "size in pixels of the square that each image is resized to")


class Detect(Group):
    """The handcrafted saliency detectors."""

    methods: list[Detector] = declare_param(["mc", "hs", "dsr", "rbd"], "source detectors")


class Embed(Group):
    """Features of the frozen backbone, computed once."""

    backbone: str | None = declare_param(
        DEFAULT_BACKBONE, "a timm vision transformer; null for none"
    )
    weights: Location | None = declare_param(None, _WEIGHTS)
    size: Size = declare_param(308, "input size in pixels, a multiple of the patch size")
    blocks: Annotated[list[Count], Field(min_length=1)] = declare_param(
        [8, 12], "1-based indices of the blocks whose features are kept"
    )


class Refine(Group):
    """Per-source refinement. The keys after `mva` apply only to moving-average (MVA) rounds."""

    attention: bool = declare_param(True, "add the frozen backbone's attention as a source")
    head_start: bool = declare_param(True, "use the pretrained network, as a source and more")
    pretrained_weights: Location | None = declare_param(
        None, "model.safetensors of a BCNet to use in its place; null uses the bundled one"
    )
    sample: Count = declare_param(150, "maximum number of images to fit the dataset heads on")
    grid: Size = declare_param(176, "size in pixels of the refined maps and the labels")
    least_variety: Fraction = declare_param(
        0.45, "minimum feature variance; an image below it has no object"
    )
    seed: Seed = declare_param(0, "random seed for sampling, initialization and shuffling")
    mva: bool = declare_param(False, "train a network per source, and average its predictions")
    backbone: str | None = declare_param(
        None, "a timm ResNet to fine-tune, which implies mva; null uses the frozen features"
    )
    weights: Location | None = declare_param(None, _WEIGHTS)
    size: Size = declare_param(432, "ResNet input size in pixels")
    levels: Levels = declare_param(4, _LEVELS)
    thresholds: dict[SourceName, Fraction] = declare_param(
        {ATTENTION_SOURCE: 0.5},
        "round 1 threshold per source; the default is 1.5 times the map's mean",
    )
    learning_rates: Annotated[list[Positive], Field(min_length=1)] = declare_param(
        [1e-6, 2e-6, 5e-6], "one learning rate per round"
    )
    epochs: Count = declare_param(25, "epochs per round")
    batch: Count = declare_param(20, "batch size")
    momentum: OpenFraction = declare_param(
        0.7, "fraction of the moving average (MVA) retained per epoch"
    )
    beta_squared: Positive = declare_param(1.0, "F-measure loss beta^2; higher favors recall")
    snap: bool = declare_param(True, "snap each round's MVA to image edges")

    @property
    def uses_mva(self) -> bool:
        """Whether the rounds train networks, instead of fitting logistic heads."""
        return self.mva or self.backbone is not None


class Weed(Group):
    """Rejection of low-confidence labels."""

    mu: Fraction = declare_param(
        0.4, "minimum fraction of the salient area that a majority of sources must mark"
    )
    least_confidence: Fraction = declare_param(0.72, "minimum estimated IoU of a label")
    binarise: bool = declare_param(True, "threshold the maps at 0.5 before measuring agreement")


class Fuse(Group):
    """Fusion of the sources into one label per image."""

    route: Literal["criterion", "union", "dynamic"] = declare_param(
        "dynamic", "fusion method: dynamic, union or criterion"
    )
    theta: Annotated[float, Field(ge=0)] = declare_param(
        0.625, "the criterion route uses the union if f1 < theta * f3"
    )
    iterations: Annotated[int, Field(ge=0)] = declare_param(
        3, "dynamic fusion iterations; 0 gives the unweighted mean"
    )
    beta_squared: Positive = declare_param(3.0, "beta^2 of the similarity in dynamic fusion")
    snap: bool = declare_param(True, "snap the label's boundary to image edges")


class Export(Group):
    """Mask export at each image's original size."""

    snap: bool = declare_param(True, "snap to image edges while upsampling")
    second_look: bool = declare_param(
        True, "refine a small object from a crop; requires refine.head_start"
    )
    fine: bool = declare_param(
        False, "refine boundaries with SAM 2.1, which was trained on human annotations"
    )
    weights: Location | None = declare_param(None, "path of local SAM weights; null downloads them")
    binary: bool = declare_param(False, "write binary (0 or 255) masks instead of soft masks")
    cutouts: bool = declare_param(
        False, "also write the kept objects as RGBA, in outputs/formats/cutouts"
    )
    crop: bool = declare_param(False, "crop each cut-out to its object's bounding box")
    margin: Fraction = declare_param(
        0.0, "crop with this margin, as a fraction of the object's longer dimension"
    )
    background: Color | None = declare_param(
        None, 'cut-out background color: a name, or "#rrggbb" in quotes'
    )
    coco: bool = declare_param(False, "also write the kept objects to outputs/formats/coco.json")
    yolo: bool = declare_param(False, "also write a YOLO dataset to outputs/formats/yolo")
    classes: bool = declare_param(False, "use image subdirectory names as COCO and YOLO classes")


class Schedule(Group):
    """The optimization schedule of a network."""

    epochs: Count = declare_param(5, "number of epochs; the final weights are saved")
    least_steps: Annotated[int, Field(ge=0)] = declare_param(0, _MIN_STEPS)
    batch: Count = declare_param(8, "total batch size over all devices")
    learning_rate: Positive = declare_param(0.002, "initial learning rate")
    backbone_rate: Fraction = declare_param(1.0, _BACKBONE_RATE)
    optimiser: Literal["adam", "sgd"] = declare_param(
        "adam", "adam, or sgd with momentum and weight decay"
    )
    decay: Literal["step", "epoch", "late"] = declare_param(
        "step", "learning rate decay: per step, per epoch, or late (tenfold at 80% of training)"
    )
    seed: Seed = declare_param(0, "random seed for initialization and shuffling")


class Training(Schedule):
    """The training parameters common to all networks."""

    always_flips: ClassVar[bool] = False  # Whether it flips images even if `augment` is false.
    least_steps: Annotated[int, Field(ge=0)] = declare_param(300, _MIN_STEPS)
    augment: bool = declare_param(True, "use geometric and color jitter, or feature dropout")
    held_out: OpenFraction = declare_param(
        0.1, "fraction of labels held out for validation, at most 100 labels"
    )
    snap: bool = declare_param(True, "snap predictions to image edges")

    @property
    def stores(self) -> tuple[str, str]:
        """The stages whose stores hold the network's inputs and its labels."""
        return "ingest", "fuse"


class Bcnet(Training):
    """BCNet, the capsule network."""

    backbone: str | None = declare_param(
        None, "a timm ResNet to fine-tune; null uses the frozen features"
    )
    weights: Location | None = declare_param(None, _WEIGHTS)
    size: Size = declare_param(352, "ResNet input size in pixels")
    levels: Levels = declare_param(4, _LEVELS)
    streams: Annotated[int, Field(ge=0, le=8)] = declare_param(
        4, "number of capsule streams; 1 is CapsNet, 0 disables capsules"
    )
    two_types: bool = declare_param(False, "route directly to a salient and a background capsule")
    confidence: Literal["sigmoid", "linear", "none"] = declare_param(
        "sigmoid", "confidence function: sigmoid, linear or none"
    )
    dropout: OpenFraction = declare_param(0.4, "dropout rate of the frozen features")
    decoder_steps: Annotated[int, Field(ge=0)] = declare_param(
        0, "steps that train the decoder; 0 keeps its pretrained or initial weights"
    )
    fusion: bool = declare_param(
        True, "false trains on every refined map, without label rejection or fusion"
    )
    beta_squared: Positive = declare_param(0.3, "F-measure loss beta^2")
    cross_entropy: Annotated[float, Field(ge=0)] = declare_param(0.2, "cross-entropy loss weight")

    @property
    def stores(self) -> tuple[str, str]:
        """The stages whose stores hold the network's inputs and its labels."""
        return "ingest" if self.backbone else "embed", "fuse" if self.fusion else "refine"


class Rmmdf(Training):
    """RMMDF, the network with parallel ResNet and VGG subnetworks."""

    always_flips: ClassVar[bool] = True
    epochs: Count = declare_param(3, "number of epochs; the final weights are saved")
    batch: Count = declare_param(4, "total batch size over all devices")
    least_steps: Annotated[int, Field(ge=0)] = declare_param(150, _MIN_STEPS)
    learning_rate: Positive = declare_param(0.003, "initial learning rate")
    backbone_rate: Fraction = declare_param(0.1, _BACKBONE_RATE)
    resnet: str = declare_param("resnet50.a1_in1k", "the timm ResNet")
    resnet_weights: Location | None = declare_param(None, _WEIGHTS)
    vgg: str = declare_param("vgg16.tv_in1k", "the timm VGG")
    vgg_weights: Location | None = declare_param(None, _WEIGHTS)
    light_vgg: bool = declare_param(True, "freeze the VGG and reduce its channels to `width`")
    light_resnet: bool = declare_param(
        True, "freeze the ResNet's first blocks and reduce its channels"
    )
    size: Annotated[Size, Field(multiple_of=32)] = declare_param(
        224, "input size in pixels, a multiple of 32"
    )
    halve: bool = declare_param(True, "run the VGG and predict the map at half of `size`")
    width: Count = declare_param(16, "channels in the decoder and the fusion module")
    stages: Count = declare_param(3, "number of recursive stages")
    variant: Literal["C1", "C2", "C3", "C4", "C5"] = declare_param(
        "C5", "C1 ResNet only, C2 VGG only, C3 no aggregation, C4 no detail refinement, C5 all"
    )
    f_measure: Annotated[float, Field(ge=0)] = declare_param(
        1.0, "F-measure loss weight, relative to cross-entropy"
    )


class Train(Group):
    """Network training on the kept labels."""

    bcnet: Bcnet = Bcnet()
    rmmdf: Rmmdf = Rmmdf()


class Params(Group):
    """All parameters in `params.yaml`."""

    format: int = declare_param(FORMAT, "file format version, used to migrate defaults")
    scan: Scan = Scan()
    ingest: Ingest = Ingest()
    detect: Detect = Detect()
    embed: Embed = Embed()
    refine: Refine = Refine()
    weed: Weed = Weed()
    fuse: Fuse = Fuse()
    export: Export = Export()
    train: Train = Train()

    @property
    def sources(self) -> list[str]:
        """The names of the sources, in the order of the stores."""
        extra = [ATTENTION_SOURCE] * self.refine.attention + [
            PRETRAINED_SOURCE
        ] * self.refine.head_start
        return [*self.detect.methods, *extra, *sorted(self.scan.maps)]

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        sources, refine, embed = self.sources, self.refine, self.embed
        built_in = {*list_plugins(DETECTORS), ATTENTION_SOURCE, PRETRAINED_SOURCE}
        is_frozen = refine.backbone is None or self.train.bcnet.backbone is None or refine.attention
        is_default = (embed.backbone, embed.blocks) == (DEFAULT_BACKBONE, Embed().blocks)
        patch = int(match[1]) if (match := re.search(r"patch(\d+)", embed.backbone or "")) else 1
        rules = {
            f"embed.size must be a multiple of the backbone's patch, {patch}": (
                embed.size % patch == 0
            ),
            "detect.methods, refine.attention and scan.maps must give 2 to 10 sources": (
                2 <= len(sources) <= 10 + refine.head_start
            ),
            "detect.methods names a detector twice, or scan.maps takes a built-in source's name": (
                len(set(sources)) == len(sources) and not built_in & set(self.scan.maps)
            ),
            "refine.thresholds names something that is not a source": (
                set(refine.thresholds) <= {*sources, *built_in}
            ),
            "scan.test_images and scan.test_masks go together": (
                (self.scan.test_images is None) == (self.scan.test_masks is None)
            ),
            "embed.backbone is null, but refine or train.bcnet needs frozen features": (
                embed.backbone is not None or not is_frozen
            ),
            "refine.head_start needs the default embed.backbone and embed.blocks, and no "
            "refine.mva or refine.backbone: set it to false": (
                not refine.head_start or (is_default and not refine.uses_mva)
            ),
        }
        if violations := [rule for rule, is_met in rules.items() if not is_met]:
            raise ValueError("; ".join(violations))
        return self
