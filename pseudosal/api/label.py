"""`pseudosal label`: create a workspace and label its images."""

from pathlib import Path

from pseudosal.pipeline.workspace.scaffold import initialize_workspace
from pseudosal.stages import reproduce_stages


def label_directory(
    workspace: Path,
    input_directories: dict[str, Path],
    recipe: str | None = None,
    mask_background: str | None = None,
) -> None:
    """Create or update a workspace, and run every stage up to the report.

    Parameters
    ----------
    workspace : Path
        The workspace's directory.
    input_directories : dict of str to Path
        `images` and any other input directories, by their keys under `scan` in `params.yaml`.
    recipe : str, optional
        The parameter preset: "default", "fine" or "paper".
    mask_background : str, optional
        The background value of ambiguous masks.
    """
    initialize_workspace(workspace, input_directories, recipe, mask_background)
    reproduce_stages(workspace, "report")
