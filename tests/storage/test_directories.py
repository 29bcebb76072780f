import os

from helpers import generate_scene, save_image
from hypothesis import example, given
from hypothesis import strategies as st

from pseudosal.storage.directories import find_input_images, get_mask_names, pair_by_stem
from pseudosal.storage.images.writing import write_png

names = st.lists(st.sampled_from(["a", "A", ".jpg", ".png", ".bmp"]), max_size=3).map(
    lambda p: "x" + "".join(p)
)


def test_find_input_images_lists_only_images(tmp_path):
    pixels, directory = generate_scene(0)[0], tmp_path / "photos"
    for name in "a.jpg", "sub/b.JPG", "no suffix", "._a.jpg", ".hidden/c.jpg", "../far/d.jpg":
        save_image(directory / name, pixels, format="jpeg")
    for name in ".DS_Store", "Thumbs.db", "notes.txt":
        (directory / name).write_text("BM is how a bitmap starts")
    write_png(directory / "our mask.png", pixels)
    (directory / "linked").symlink_to(tmp_path / "far")
    (directory / "sub/loop").symlink_to(directory)
    (directory / "dangling.jpg").symlink_to(tmp_path / "gone")
    os.mkfifo(directory / "pipe")
    assert list(find_input_images(directory)) == [
        "a.jpg",
        "dangling.jpg",
        "linked/d.jpg",
        "no suffix",
        "sub/b.JPG",
    ]


def test_colliding_mask_names_keep_image_suffix():
    assert get_mask_names(["a.jpg", "a.png", "b.c.jpg", "d.jpg", "d.png/e.jpg"]) == {
        "a.jpg": "a.jpg.png",
        "a.png": "a.png.png",
        "b.c.jpg": "b.c.png",
        "d.jpg": "d.jpg.png",
        "d.png/e.jpg": "d.png/e.png",
    }


@given(st.sets(names, max_size=12))
@example({"x.jpg", "x.jpg.jpg"})
def test_mask_names_are_unique_and_pair_with_images(ids):
    masks = get_mask_names(ids)
    assert len(set(masks.values())) == len(ids)
    assert pair_by_stem(ids, masks.values()) == masks


def test_pairing_accepts_any_suffix_and_skips_ambiguous_maps():
    assert pair_by_stem(["a.jpg", "b.jpg", "c.jpg", "c.png"], ["a.bmp", "b.jpg.png", "c.png"]) == {
        "a.jpg": "a.bmp",
        "b.jpg": "b.jpg.png",
    }
