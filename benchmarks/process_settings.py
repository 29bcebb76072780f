"""The gain of each process-wide setting: the time without it, over the time with it."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

DISABLING_CODE = {
    "All settings": "",
    "Default garbage collection": "process.GC_THRESHOLD = 700",
    "Default glibc allocator": "process.retain_freed_memory = lambda: None",
    "Full interpreter teardown": "process.skip_teardown = contextlib.nullcontext",
}
DEFAULT_SIGINT = "process.configure_command = process.configure_worker"
PROGRAM = """
import contextlib
from pseudosal.pipeline import process
{}
from pseudosal.cli import main
main()
"""


def time_command(code: str, command: str, images: Path, interrupt_after: str = "") -> float:
    """Seconds until the command exits: from its start, or from a Ctrl-C during a stage."""
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = [sys.executable, "-c", PROGRAM.format(code), command, images, output_directory]
        start = time.perf_counter()
        with subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            if interrupt_after:
                next(line for line in process.stderr if line.startswith(interrupt_after))
                time.sleep(6)
                process.send_signal(signal.SIGINT)
                start = time.perf_counter()
            errors = process.communicate()[1]
        if process.returncode and not interrupt_after:
            raise click.ClickException(errors)
        return time.perf_counter() - start


@click.command(help=__doc__)
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--repeats", default=3)
def main(images: Path, repeats: int) -> None:
    for path in min(images.iterdir()), images:
        runs = [
            {name: time_command(code, "predict", path) for name, code in DISABLING_CODE.items()}
            for _ in range(repeats)
        ]
        best = {name: min(run[name] for run in runs) for name in DISABLING_CODE}
        for name, seconds in best.items():
            ratio = seconds / best["All settings"]
            print(f"| `predict {path.name}` | {name} | {seconds:.2f} s | {ratio:.2f} |", flush=True)
    for name, code in ("Immediate exit", ""), ("Default SIGINT handler", DEFAULT_SIGINT):
        seconds = time_command(code, "label", images, interrupt_after="detect@rbd")
        print(f"| Ctrl-C during `embed` | {name} | {seconds:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
