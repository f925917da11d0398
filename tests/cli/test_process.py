"""The command leaves its process as it found it, and takes its arguments as they were typed."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import typer

import persuade
from persuade import cli

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs signals")

#: Runs the command, and sends itself a signal while a draft is open.
SIGNALLED = """
import os, signal, sys
from persuade.cli import main
number, disposition = getattr(signal, sys.argv.pop()), getattr(signal, sys.argv.pop())
signal.signal(number, disposition)
os.fsync = lambda _: signal.raise_signal(number)
main()
"""


@pytest.mark.integration
@posix_only
@pytest.mark.parametrize(
    ("disposition", "name", "status", "files"),
    [
        ("SIG_DFL", "SIGHUP", 129, []),
        ("SIG_DFL", "SIGTERM", 143, []),
        ("SIG_IGN", "SIGHUP", 0, ["problem.toml"]),  # as under nohup
    ],
)
def test_a_signal_leaves_no_draft(run, disposition, name, status, files):
    done = subprocess.run([sys.executable, "-c", SIGNALLED, "init", disposition, name])
    assert (done.returncode, os.listdir()) == (status, files)


@pytest.mark.integration
def test_a_report_needs_no_back_end(run, judge):
    line = [sys.executable, "-m", "persuade", "solve", "judge.toml", "--report", "r.html"]
    subprocess.run(line, env=os.environ | {"MPLBACKEND": "not-installed"}, check=True)
    assert "data:image/svg+xml" in Path("r.html").read_text(encoding="utf-8")


def test_no_setting_or_thread_outlives_the_command(run, judge, monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return handlers, dict(os.environ), threading.enumerate(), gc.get_threshold()

    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["persuade", "solve", "judge.toml"])
    monkeypatch.setattr(sys, "excepthook", hook := lambda *error: None)
    before = state()
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert (state(), sys.excepthook) == (before, hook)


def test_typer_is_told_not_to_expand_arguments_on_windows(monkeypatch):
    settings = {}
    monkeypatch.setattr(cli, "app", lambda **given: settings.update(given))
    cli.main()
    assert settings["windows_expand_args"] is False


def test_a_table_is_a_pattern_only_if_no_file_has_its_name(run, judge):
    for name, rows in (("data[1].csv", 1), ("data1.csv", 2), ("data2.csv", 4)):
        Path(name).write_text("p\n" + "0.5\n" * rows)
    assert run.json("solve judge.toml 'data[1].csv' --probability p")["rows"] == 1
    assert run.json("solve judge.toml 'data?.csv' --probability p")["rows"] == 6
    run("solve judge.toml --save 'data[2].csv'")
    assert Path("data2.csv").read_text().startswith("p\n")


def test_a_numerical_breakdown_is_not_the_users_mistake(run, judge, monkeypatch):
    def break_down(*args, **options):
        raise persuade.SolverError("the basis is singular")

    monkeypatch.setattr(persuade, "solve", break_down)
    assert "the basis is singular" in run.error("solve judge.toml", status=4)


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_flag_given_twice_accumulates_or_is_refused(run, name):
    flags = [
        p for p in typer.main.get_command(cli.app).commands[name].params if p.opts[0][0] == "-"
    ]
    for flag in (each for each in flags if not each.multiple and not each.is_flag):
        first, second = ([flag.opts[0], *[value] * flag.nargs] for value in "12")
        assert f"{' or '.join(flag.opts)} was given 2 times" in run.error(name, *first, *second)
    for flag in (each for each in flags if each.secondary_opts):
        assert "was given 2 times" in run.error(name, *flag.opts, *flag.secondary_opts)


def test_a_repeated_flag_keeps_every_value_or_names_the_clash(run, judge):
    data = run.json("solve judge.toml --predictions 0 --predictions 1 --json")
    assert [each["prediction"] for each in data["predictions"]] == [0, 1]
    line = "solve judge.toml --max-action-rates convict=0.1 --max-action-rates convict=0.5"
    assert "names 'convict' twice" in run.error(line)


@pytest.mark.usefixtures("no_drawing")
def test_an_output_replaces_only_a_file_of_its_own_kind(run, judge, forecasts, clicks):
    run("solve judge.toml --save-predictor rule.json")
    writers = [
        "solve judge.toml --save",
        "solve judge.toml --save-predictor",
        "solve judge.toml --report",
        "worst-case judge.toml --save",
        "recalibrate forecasts.csv --forecast forecast --outcome outcome --save",
        "export rule.json --column p --draw u --sql",
        "export rule.json --table",
        "monitor new.csv --forecast forecast --outcome outcome --save",
        "auction clicks.csv --rate shoes --rate books --save",
    ]
    Path("notes.txt").write_text("mine")
    for position, line in enumerate(writers):
        Path(own := f"{position}.csv").touch()  # as mktemp leaves it
        run(line, own)
        if not line.startswith("monitor"):  # which only --resume may replace
            run(line, own)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for line, other in itertools.permutations(range(len(writers)), 2):
        assert f"{other}.csv" in run.error(writers[line], f"{other}.csv")
    for line in writers:
        assert "notes.txt" in run.error(line, "notes.txt")
        assert "forecasts.csv" in run.error(line, "forecasts.csv")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "flags", ["--draw u --dialect bigquery", "--key id --seed 1 --dialect mysql", "--draw u"]
)
def test_any_sql_is_known_as_sql(run, flags):
    agent = persuade.Utilities(np.eye(3), [1, 0, 0])
    rules = {
        "--column p": persuade.Predictor.from_kernel([0.5], [0.5], [[1]]),
        "--column q": persuade.Predictor.from_kernel([0.5], [0, 1], [[0.5, 0.5]]),
        "--column a --column b --column c": persuade.solve(persuade.Cases(np.eye(3)), agent, 0),
    }
    for columns, rule in [*rules.items()] * 2:
        persuade.save(rule, "rule.json")
        run(f"export rule.json {columns} {flags} --sql rule.sql")
