"""Progress bars, log output, and structured progress events."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 30  # Between progress lines when standard error is not a terminal.

logger = logging.getLogger(__name__)
event_logger = logging.getLogger("pseudosal.events")  # Its records are JSON objects.
event_logger.propagate = False


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def configure_logging() -> None:
    """Print this package's log records to standard error, above any progress bar."""
    package_logger = logging.getLogger("pseudosal")
    package_logger.handlers, package_logger.propagate = [_TerminalHandler()], False
    package_logger.setLevel(logging.INFO)


def emit_event(**fields: Any) -> None:
    """Log a JSON event: a starting `stage`, the completed `fraction` of a step, or an `error`."""
    event_logger.info(json.dumps(fields))


@contextmanager
def track_progress(
    label: str, total: int, done: int = 0, unit: str = "image", hide: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yield a function that increments `done`. Show a bar on a terminal, otherwise log lines."""
    has_bar, logged_at = sys.stderr.isatty(), time.monotonic()

    def advance_progress(count: int) -> None:
        nonlocal done, logged_at
        done += count
        bar.update(count)
        emit_event(fraction=done / total)
        if not (has_bar or hide) and time.monotonic() > logged_at + LOG_INTERVAL_SECONDS:
            logger.info("%s: %d of %d", label, done, total)
            logged_at = time.monotonic()

    options: dict[str, Any] = {"delay": 1, "mininterval": 0.2, "smoothing": 0.05, "leave": False}
    with tqdm(
        None, label, total, initial=done, unit=unit, disable=hide or not has_bar, **options
    ) as bar:
        yield advance_progress


def log_summary(heading: str, reasons: Mapping[str, str], max_lines: int = 10) -> None:
    """Log the first `max_lines` file names in `reasons`, and the number of remaining ones."""
    for name in list(reasons)[:max_lines]:
        logger.warning("%s: %r: %s", heading, name, reasons[name])
    if len(reasons) > max_lines:
        logger.warning("%s: %d more", heading, len(reasons) - max_lines)
