import re

from helpers import capture_logs, run_cli

from pseudosal.pipeline import progress


def test_log_gets_plain_progress_lines(monkeypatch, capsys):
    progress.configure_logging()
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", -1)
    with progress.track_progress("embed", 4) as advance_progress:
        advance_progress(1)
        advance_progress(3)
    assert capsys.readouterr().err == "embed: 1 of 4\nembed: 4 of 4\n"


def test_stage_logs_single_summary_line(workspace):
    with capture_logs() as lines:
        run_cli("export", cwd=workspace)
    [line] = lines
    assert re.fullmatch(r"export +[\d.]+ s  8 kept, 0 weeded, 0 skipped", line)
