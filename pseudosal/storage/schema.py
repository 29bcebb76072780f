"""The dtype, dimensions and description of every array in every store."""

from dataclasses import dataclass

FORMAT = 2


@dataclass(frozen=True)
class Array:
    """An array's schema. A `bulky` array has one chunk per image; others are a single chunk."""

    dtype: str
    dimensions: tuple[str, ...]
    meaning: str

    @property
    def bulky(self) -> bool:
        """Whether the array holds spatial data (a `y` axis) for each image."""
        return self.dimensions[0] == "image" and "y" in self.dimensions


def _new_array(dtype: str, dimensions: str, meaning: str) -> Array:
    return Array(dtype, tuple(dimensions.split()), meaning)


_IMAGE = {"image": _new_array("str", "image", "the image's id: its relative path")}
_SOURCE = {"source": _new_array("str", "source", "the name of each saliency map source")}
_FILTER_RESULT = {
    "keep": _new_array("bool", "image", "whether the label is kept for training"),
    "confidence": _new_array("float32", "image", "an estimate of the label's IoU"),
}

STORES: dict[str, dict[str, Array]] = {
    "images": {
        **_IMAGE,
        "pixels": _new_array("uint8", "image y x channel", "RGB, resized to a square"),
        "alpha": _new_array("uint8", "image y x", "opacity; 255 is opaque"),
        "height": _new_array("int32", "image", "original height, after EXIF orientation"),
        "width": _new_array("int32", "image", "original width, after EXIF orientation"),
        "box": _new_array("int32", "image side", "top, left, bottom, right inside a border"),
        "checksum": _new_array("str", "image", "resized image hash, for reusing results"),
        "note": _new_array("str", "image", "content omitted in decoding, such as extra pages"),
        "skipped": _new_array("str", "skipped", "the ids of the files that could not be read"),
        "skipped_reason": _new_array("str", "skipped", "why each file could not be read"),
    },
    "detect": {
        **_IMAGE,
        "saliency": _new_array("uint8", "image y x", "the detector's map; 255 is salient"),
    },
    "features": {
        **_IMAGE,
        "features": _new_array(
            "float16", "image y x feature", "backbone patch features, quantized to steps of 0.5"
        ),
        "attention": _new_array("uint8", "image y x", "saliency from the backbone's attention"),
        "variety": _new_array("float32", "image", "feature variance; low with no object"),
    },
    "refined": {
        **_IMAGE,
        **_SOURCE,
        "round": _new_array("int32", "round", "0 is the source; the last is the refined map"),
        "maps": _new_array("uint8", "image round source y x", "each source's map per round"),
        "decided": _new_array("float32", "source", "round 0 sharpness, from 0 to 1 (binary)"),
        "belief": _new_array("float32", "source", "each source's weight for this data set"),
        "corrected": _new_array("bool", "image", "whether the user supplied a corrected mask"),
        "correction": _new_array("uint8", "image y x", "the user's corrected mask"),
        "left_out_iou": _new_array("float32", "image", "leave-one-out IoU of the correction"),
        "suggested": _new_array("str", "suggested", "the ids of the images to correct next"),
        # Written only by fine-tuning.
        "threshold": _new_array("float32", "source", "round 1's threshold for the source's map"),
        "fitted": _new_array("int32", "fitted", "the rounds that train a network"),
        "loss": _new_array("float32", "fitted source epoch", "mean training loss"),
        "watched": _new_array("str", "watched", "the ids of the images whose history is stored"),
        "history": _new_array(
            "uint8", "watched fitted source epoch y x", "moving-average prediction (MVA)"
        ),
    },
    "consistency": {
        **_IMAGE,
        **_FILTER_RESULT,
        "k": _new_array("int32", "k", "a number of sources"),
        "f": _new_array("float64", "image k", "pixel count that exactly k sources mark salient"),
        "ratio": _new_array("float64", "image", "fraction of marked area with a majority"),
        "signs": _new_array("float32", "image sign", "certainty, stability, solidity, agreement"),
        "reason": _new_array("str", "image", "why it is rejected, or kept despite the rule"),
        "outline": _new_array("str", "image", "32 x 32 bit mask, to match review marks"),
        "review": _new_array("str", "image", "keep, drop, stale, or empty if unmarked"),
    },
    "labels": {
        **_IMAGE,
        **_SOURCE,
        **_FILTER_RESULT,
        "label": _new_array("uint8", "image y x", "the fused soft label; 255 is salient"),
        "route": _new_array("str", "image", "the fusion method: union or dynamic"),
        "weights": _new_array("float32", "image source", "each source's weight in the fusion"),
    },
}
