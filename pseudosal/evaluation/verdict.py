"""A summary of the estimated quality of a dataset's labels, with advice on the next step."""

from typing import Any

import numpy as np

GOOD_IOU, POOR_IOU = 0.75, 0.6  # Thresholds on the estimated IoU.
CONFIRM_ADVICE = "Is that the object you meant? Look at a few: no estimate can tell."
INSPECT_ADVICE = "Look at a few, the least confident first."
CORRECT_ADVICE = "Correct a few, and the rest follow."


def build_verdict(
    confidence: np.ndarray, keep: np.ndarray, loo_ious: np.ndarray, suggested: list[str]
) -> dict[str, Any]:
    """Return the estimated quality of the labels that were neither corrected nor dropped.

    Args:
        confidence, keep: the estimated IoU and the weeding result of each of those labels.
        loo_ious: leave-one-out IoU of each correction with the label that the others give.
        suggested: the names of the images to correct next.
    """
    if not len(confidence):
        summary = "You have corrected or dropped every image, so there is nothing to estimate."
        return {"quality": "reviewed", "summary": summary, "advice": "", "correct_next": []}
    estimate = float(confidence.mean())
    quality = "good" if estimate >= GOOD_IOU else "mixed" if estimate >= POOR_IOU else "poor"
    passed = f"{keep.sum()} of {len(keep)} masks passed weeding."
    if len(loo_ious):
        summary = (
            f"The masks are probably {quality}: we expect them to overlap masks like your "
            f"corrections by about {estimate:.0%}. Left out in turn, {len(loo_ious)} corrections "
            f"were matched by {loo_ious.mean():.0%}. Of the rest, {passed}"
        )
        advice = INSPECT_ADVICE if quality == "good" else f"{INSPECT_ADVICE} {CORRECT_ADVICE}"
    else:  # With fewer than two corrections, nothing measures whether it is the intended object.
        summary = (
            f"The outlines are probably {quality}: we estimate that each mask overlaps the most "
            f"prominent object in its image by about {estimate:.0%}. {passed}"
        )
        advice = (
            f"{CONFIRM_ADVICE} If it is not, or the outlines are wrong: {CORRECT_ADVICE.lower()}"
        )
    metrics = {"left_out_iou": round(float(loo_ious.mean()), 4)} if len(loo_ious) else {}
    return {
        "quality": quality,
        "estimated_iou": round(estimate, 4),
        **metrics,
        "summary": summary,
        "advice": advice,
        "correct_next": suggested,
    }


def format_verdict(verdict: dict[str, Any]) -> str:
    """Format `verdict` for the terminal."""
    names = ", ".join(map(repr, verdict["correct_next"]))
    suggestions = [f"Corrections to these would teach the most: {names}"] if names else []
    return "\n".join(filter(None, [verdict["summary"], verdict["advice"], *suggestions]))
