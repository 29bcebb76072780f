"""The command-line interface. Commands import their code lazily, so that `--help` is fast."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.process import configure_command, skip_teardown
from pseudosal.pipeline.registry import STAGES, Stage

PATH = click.Path(path_type=Path)
MODEL = click.option(
    "--model", type=PATH, help="A model directory. [default: the pretrained network]"
)
BACKBONE = click.option("--backbone-weights", type=PATH, help="A local file of its backbone.")
MASK_BACKGROUND = click.option(
    "--mask-background", help="The background of ambiguous masks: white, 1, '#rrggbb'..."
)


class CommandGroup(click.Group):
    """A click group that prints user errors without a traceback."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run the command, then exit without the slow teardown of PyTorch."""
        with skip_teardown():
            return self.main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (PseudosalError, OSError) as error:
            raise click.ClickException(str(error)) from error

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=CommandGroup)
@click.version_option(package_name="pseudosal")
def main() -> None:
    """Salient-object masks from unlabelled images."""
    configure_command()


def add_workspace_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options common to `init` and `label` to `command`."""
    for option in (
        click.option(
            "--recipe",
            type=click.Choice(["default", "fine", "paper"]),
            help="fine redraws outlines with SAM; paper needs a GPU.",
        ),
        MASK_BACKGROUND,
        click.option("--corrections", type=PATH, help="Your own masks, which guide the others."),
        click.option("--test-masks", type=PATH, help="True masks of the test images."),
        click.option("--test-images", type=PATH, help="Images to test the networks on."),
        click.option("--masks", type=PATH, help="True masks of the images, for scoring only."),
    ):
        command = option(command)
    return command


@main.command()
@click.argument("directory", type=PATH)
@click.option("--images", type=PATH, help="The images. [default: scikit-image's samples]")
@add_workspace_options
def init(
    directory: Path, recipe: str | None, mask_background: str | None, **inputs: Path | None
) -> None:
    """Make a workspace, in which to run `dvc repro`."""
    from pseudosal.pipeline.workspace.scaffold import initialize_workspace

    initialize_workspace(
        directory, {key: path for key, path in inputs.items() if path}, recipe, mask_background
    )
    click.echo(f"The workspace is in {directory}")


@main.command()
@click.argument("images", type=PATH)
@click.argument("directory", type=PATH)
@add_workspace_options
def label(
    directory: Path, recipe: str | None, mask_background: str | None, **inputs: Path | None
) -> None:
    """Make a workspace and label a directory of images."""
    from pseudosal.api.label import label_directory

    label_directory(
        directory, {key: path for key, path in inputs.items() if path}, recipe, mask_background
    )
    click.echo(f"The masks are in {directory / 'outputs/masks'}")
    click.echo(f"Look at them in {directory / 'outputs/report/index.html'}")
    click.echo(f"To correct them, run `pseudosal review` in {directory}")


@main.command()
@click.argument("images", type=PATH)
@click.argument("out", type=PATH)
@MODEL
@BACKBONE
@click.option("--fine", is_flag=True, help="Redraw the outlines with SAM 2.1.")
@click.option("--fine-weights", "weights", help="A local file of SAM's weights; implies --fine.")
@click.option("--cutouts", is_flag=True, help="Write cut-outs instead of masks.")
@click.option("--crop", is_flag=True, help="Trim each cut-out to its object.")
@click.option(
    "--margin", default=0.0, help="Padding, as a fraction of its longer side; implies --crop."
)
@click.option("--background", help="A colour behind each cut-out: a name, or '#rrggbb'.")
def predict(images: Path, out: Path, **options: Any) -> None:
    """Write a mask or a cut-out for an image, or for each image in a directory."""
    from pseudosal.api.predict import predict_directory

    options["cutouts"] = any(options[key] for key in ("cutouts", "crop", "margin", "background"))
    count = predict_directory(images, out, **options)
    click.echo(f"{count} {'cut-outs' if options['cutouts'] else 'masks'} written to {out}")


@main.command()
@click.argument("file", type=PATH)
@MODEL
@BACKBONE
def onnx(file: Path, model: Path | None, backbone_weights: Path | None) -> None:
    """Write a network, with its backbone, as one ONNX file."""
    from pseudosal.api.export_onnx import export_onnx

    size = export_onnx(file, model, backbone_weights)
    click.echo(f'{file} takes "image", float32 RGB in [0, 1] of shape (N, 3, {size}, {size})')


@main.command()
@click.argument("images", type=PATH)
@click.argument("directory", type=PATH)
def bootstrap(images: Path, directory: Path) -> None:
    """Train a pretrained network from nothing but images and the backbone."""
    from pseudosal.api.bootstrap import bootstrap_network

    click.echo(f"The model is in {bootstrap_network(images, directory)}")


@main.command()
@click.argument("predictions", type=PATH)
@click.argument("masks", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@MASK_BACKGROUND
def score(predictions: Path, masks: Path, as_json: bool, mask_background: str | None) -> None:
    """Score a directory of maps against true masks."""
    from pseudosal.api.score import score_directories

    result = score_directories(predictions, masks, mask_background)
    if as_json:
        click.echo(json.dumps(result, indent=1))
        return
    for name, value in result.items():
        if not isinstance(value, dict):
            click.echo(
                f"{name:<14}{value:.4f}" if isinstance(value, float) else f"{name:<14}{value}"
            )


@main.command()
@click.argument("store", type=PATH)
@click.option("--image", help="An image id: its path within the image directory.")
@click.option("--png", type=PATH, help="Draw that image's maps, from detectors to label.")
def inspect(store: Path, image: str | None, png: Path | None) -> None:
    """Show the contents of a store."""
    from pseudosal.api.inspect_store import inspect_store

    if png and image is None:
        raise click.UsageError("--png needs --image")
    click.echo(inspect_store(store, image, png))


@main.command()
@click.argument("file", type=PATH, required=False)
@click.option("--port", type=click.IntRange(0, 65535), help="[default: the last, or any free one]")
@click.option("--no-browser", is_flag=True, help="Print the page's address, but do not open it.")
def review(file: Path | None, port: int | None, no_browser: bool) -> None:
    """View and correct the masks, or import a FILE of marks. Run it in the workspace."""
    from pseudosal.pipeline.workspace import Workspace

    if file is None:
        from pseudosal.review.server import serve_review

        serve_review(Workspace(Path()), port, browser=not no_browser)
    else:
        from pseudosal.review.marks import import_marks

        click.echo(
            f"{import_marks(Workspace(Path()), file)} marks taken in; `dvc repro` applies them"
        )


def _add_stage_command(stage: Stage) -> None:
    def run_command(item: str = "") -> None:
        from pseudosal.stages import run_stage

        run_stage(Path(), f"{stage.name}@{item}" if item else stage.name)

    item_argument = click.Argument(["item"], type=click.Choice(stage.items))
    params: list[click.Parameter] = [item_argument] if stage.items else []
    main.add_command(
        click.Command(stage.name, None, run_command, params, f"Stage: {stage.summary}.")
    )


for _stage in STAGES.values():
    _add_stage_command(_stage)
