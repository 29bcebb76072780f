"""The subprocess for Apply. A run changes the working directory and does not release its memory.

It imports libraries while it waits for a line on standard input, and exits if that closes
first. Its standard output carries progress events, one JSON object per line.
"""

import logging
import select
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.process import configure_command, skip_teardown
from pseudosal.pipeline.progress import emit_event, event_logger
from pseudosal.stages import reproduce_stages

SLOW_IMPORTS = "dvc.repo", "pseudosal.stages.refine", "pseudosal.stages.export", "torch", "timm"


def run_when_requested() -> int:
    """Wait for the request, run the stages up to the report, and return the exit status."""
    for name in SLOW_IMPORTS:
        if not select.select([sys.stdin], [], [], 0)[0]:
            import_module(name)
    try:
        if sys.stdin.readline():
            reproduce_stages(Path(), "report")
    except (PseudosalError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        emit_event(error=str(error))
        return 1
    return 0


if __name__ == "__main__":
    configure_command()
    event_logger.addHandler(logging.StreamHandler(sys.stdout))
    with skip_teardown(), redirect_stdout(sys.stderr):
        sys.exit(run_when_requested())
