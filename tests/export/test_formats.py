"""Tests of cutout and dataset export, with known masks supplied as corrections."""

import json
import shutil

import cv2
import numpy as np
import pytest
import supervision
from helpers import (
    generate_scene,
    load_image,
    measure_iou,
    paint_mask,
    read_manifest,
    read_tree,
    run_cli,
    run_stages,
    save_image,
    set_params,
)
from PIL import Image, ImageCms
from pycocotools.coco import COCO

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
BLANK = np.zeros((90, 120), np.uint8)
RING = cv2.circle(BLANK.copy(), (60, 45), 28, 255, 14)
THREE_DISCS = sum(cv2.circle(BLANK.copy(), (x, 45), 12, 255, -1) for x in (20, 60, 100))
CORRECTIONS = {"cups/ring.png": RING, "cups/three.png": THREE_DISCS, "no: yes/none.png": BLANK}
OPTIONS = dict.fromkeys(["export.cutouts", "export.coco", "export.yolo", "export.classes"], True)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, make_workspace):
    directory = tmp_path_factory.mktemp("formats")
    for name, mask in CORRECTIONS.items():
        save_image(directory / "images" / name, paint_mask(mask, np.random.default_rng(0)))
        save_image(directory / "given" / name, mask)
    exif = Image.Exif()
    exif[0x0112] = 6
    tags = {"exif": exif, "icc_profile": PROFILE, "dpi": (300, 150), "quality": 95}
    save_image(directory / "images/turned.jpg", np.rot90(generate_scene(5)[0]), **tags)
    save_image(directory / "images/deep.heic", generate_scene(6)[0])
    changes = OPTIONS | {"weed.least_confidence": 0}
    run_stages(
        make_workspace(
            directory / "work",
            directory / "images",
            "--corrections",
            directory / "given",
            **changes,
        )
    )
    return directory


@pytest.fixture
def root(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "copy", symlinks=True) / "work"


def test_manifest_lists_area_and_object_count(root):
    actual = [
        (int(read_manifest(root)[name]["area"]), read_manifest(root)[name]["objects"])
        for name in CORRECTIONS
    ]
    assert actual == [((RING > 0).sum(), "1"), ((THREE_DISCS > 0).sum(), "3"), (0, "0")]


def test_coco_annotates_each_object_and_preserves_holes(root):
    coco = COCO(root / "outputs/formats/coco.json")
    ids = {image["file_name"]: number for number, image in coco.imgs.items()}
    assert [len(coco.imgToAnns[ids[name]]) for name in CORRECTIONS] == [1, 3, 0]
    [ring] = coco.imgToAnns[ids["cups/ring.png"]]
    np.testing.assert_array_equal(coco.annToMask(ring) * 255, RING)
    assert coco.cats[ring["category_id"]]["name"] == "cups"


def test_supervision_loads_coco_and_yolo_exports(root):
    formats, dataset_class = root / "outputs/formats", supervision.DetectionDataset
    yolo = formats / "yolo"
    coco = dataset_class.from_coco(
        str(formats / "images"), str(formats / "coco.json"), force_masks=True
    )
    train, val = (
        dataset_class.from_yolo(
            *map(str, (yolo / "images" / s, yolo / "labels" / s, yolo / "data.yaml")), True
        )
        for s in ("train", "val")
    )
    assert coco.classes == train.classes == ["cups", "no: yes", "salient object"]
    assert (len(coco), len(train) + len(val), len(val) > 0) == (5, 5, True)
    masks = {
        mask_path.stem: load_image(mask_path)
        for mask_path in (root / "outputs/masks").rglob("*.png")
    }
    for path, _, detections in [*coco, *train, *val]:
        mask = masks[path.rpartition("/")[2].split("__")[-1].partition(".")[0]]
        assert load_image(path).shape[:2] == cv2.imread(path).shape[:2] == mask.shape
        if len(detections) or mask.any():
            assert measure_iou(np.asarray(detections.mask).any(axis=0) * 255, mask) > 0.97


def test_ids_and_splits_are_stable_after_adding_image(root):
    def read_ids_and_paths():
        document = json.loads((root / "outputs/formats/coco.json").read_text())
        ids = {(image["file_name"], image["id"]) for image in document["images"]}
        ids |= {
            (annotation["image_id"], annotation["id"]) for annotation in document["annotations"]
        }
        return ids | set(read_tree(root / "outputs/formats/yolo"))

    before = read_ids_and_paths()
    save_image(root.parent / "images/a.png", generate_scene(7)[0])
    run_stages(root)
    assert before < read_ids_and_paths()
    assert not (root / "corrections").exists()


def test_cutout_preserves_profile_and_dpi_and_uses_correction_as_alpha(root):
    with Image.open(root / "outputs/formats/cutouts/turned.png") as cutout:
        assert cutout.info["icc_profile"] == PROFILE
        assert cutout.info["dpi"] == pytest.approx((150, 300), abs=0.1)
        assert measure_iou(np.array(cutout)[..., 3], generate_scene(5)[1]) > 0.9
    ring = load_image(root / "outputs/formats/cutouts/cups/ring.png")
    np.testing.assert_array_equal(ring[..., 3], RING)
    assert not ring[RING == 0].any()


def test_cutout_applies_margin_and_background(root):
    set_params(root, {"export.margin": 0.2, "export.background": "#0000ff"})
    run_cli("export", cwd=root)
    ring, size = load_image(root / "outputs/formats/cutouts/cups/ring.png"), RING.any(axis=0).sum()
    assert ring.shape == (size + 2 * round(0.2 * size),) * 2 + (3,)
    assert ring[0, 0].tolist() == ring[len(ring) // 2, len(ring) // 2].tolist() == [0, 0, 255]


@pytest.mark.parametrize(("value", "cause"), [("#ffffff", "quotes"), ("whte", "unknown color")])
def test_invalid_background_color_reports_cause(root, value, cause):
    params_path = root / "params.yaml"
    params_path.write_text(params_path.read_text().replace("background:", f"background: {value} #"))
    assert cause in run_cli("export", cwd=root, fails=True)


def test_export_backs_up_edited_dataset_but_not_trainer_cache(root):
    (root / "outputs/formats/yolo/data.yaml").write_text("mine")
    (root / "outputs/formats/yolo/labels/train.cache").write_text("theirs")
    run_cli("export", cwd=root)
    assert read_tree(root / "corrections") == {"formats/yolo/data.yaml": b"mine"}


def test_predict_writes_cropped_cutout_with_background(exported, tmp_path):
    options = "--cutouts", "--crop", "--background", "white"
    assert run_cli("predict", exported / "images/turned.jpg", tmp_path, *options).startswith(
        "1 cut-out"
    )
    with Image.open(tmp_path / "turned.png") as cutout:
        assert cutout.size == pytest.approx(cv2.boundingRect(generate_scene(5)[1])[2:], abs=4)
        assert (cutout.getpixel((0, 0)), cutout.info["icc_profile"]) == ((255,) * 3, PROFILE)
