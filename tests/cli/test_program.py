"""What holds for every command."""

import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import persuade
from persuade.cli import app
from persuade.report.page import Figure

COMMANDS = typer.main.get_command(app).commands
PROGRAM = [sys.executable, "-m", "persuade"]
ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs terminals and signals")


def examples(text):
    return re.findall(r"^ *persuade (.+)$", re.sub(r"\\\n\s*", "", text), re.MULTILINE)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_each_example_in_the_help_runs(run, forecasts, demand, hub, clicks, no_drawing, name):
    lines = examples(run(f"{name} --help").stdout)
    assert any(line.startswith(name) for line in lines)
    for line in lines:
        run(line)


def test_each_example_in_the_manual_runs(run, forecasts, demand, hub, clicks, no_drawing):
    lines = examples("".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)))
    assert {line.split()[0] for line in lines} == set(COMMANDS)
    for line in lines:
        run(line)


def test_the_list_of_commands_cuts_no_description_short():
    assert (
        "..."
        not in CliRunner().invoke(app, ["--help"], terminal_width=78).stdout.split("Commands:")[1]
    )


def test_the_help_explains_every_flag():
    """The site's page of flags is made from it."""
    assert all(p.help for command in COMMANDS.values() for p in command.params)


def test_the_manual_names_no_flag_that_is_gone():
    parameters = [p for command in COMMANDS.values() for p in command.params]
    flags = {flag for p in parameters for flag in (*p.opts, *p.secondary_opts)}
    assert set(re.findall(r"--[a-z][a-z-]*", MANUAL)) <= flags | {"--help", "--version"}


@pytest.mark.integration
def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "solve", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    heavy = "duckdb highspy jinja2 matplotlib numba numpy pyarrow scipy sklearn"
    assert "typer" in loaded  # which brings pydantic itself
    assert not loaded & set(heavy.split())


def test_the_version_is_the_packages(run):
    assert run("--version").stdout == f"persuade {persuade.__version__}\n"


@pytest.mark.parametrize(
    "line",
    [
        "solve judge.toml --report judge.toml",
        "solve judge.toml forecasts.csv --probability forecast --save ./forecasts.csv",
        "frontier judge.toml --report judge.toml",
        "worst-case judge.toml --save-predictor judge.toml",
        "contract judge.toml --max-loss 1 --report judge.toml",
        "verify s.json --report s.json",
        "apply s.json forecasts.csv --column forecast --output forecasts.csv",
        "apply s.json forecasts.csv --column forecast --output s.json",
        "audit forecasts.csv --forecast forecast --outcome outcome --report forecasts.csv",
        "score demand.csv --outcome sold --report demand.csv",
        "recalibrate demand.csv --outcome sold --save demand.csv",
    ],
)
def test_no_output_replaces_an_input(run, judge, forecasts, demand, line):
    run("solve judge.toml --save s.json")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "it is the input" in run.error(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_two_outputs_cannot_share_a_file(run, judge):
    assert "both name" in run.error("solve judge.toml --save a --report ./a")


def test_a_fault_is_not_taken_for_a_failed_check(run, judge, monkeypatch):
    run("solve judge.toml --eps 0 --save s.json")
    earlier = Path("s.json").read_text()
    monkeypatch.setattr(Figure, "source", lambda figure: 1 / 0)
    failed = run("solve judge.toml --save s.json --report r.html", status=4)
    assert "ZeroDivisionError" in failed.stderr
    assert Path("s.json").read_text() == earlier


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is always full")
@pytest.mark.integration
def test_lost_output_is_not_taken_for_a_failed_check(run, judge):
    run("solve judge.toml --save s.json")
    line = [*PROGRAM, "verify", "s.json"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "cannot write to standard output" in done.stderr
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 0


def test_names_stay_text_in_a_terminal(run, judge):
    name = r"[bold]\u001b[2J\r\u202e:smile:"
    judge.write_text(judge.read_text().replace("convict", name))
    assert r"[bold]\x1b[2J\r\u202e:smile:" in run("solve judge.toml").stdout
    action = run.json("solve judge.toml")["predictions"][1]["action"]
    assert action == "[bold]\x1b[2J\r\u202e:smile:"
    assert r"[/red]\x1b[2J.toml" in run.error("solve", "[/red]\x1b[2J.toml")


@pytest.mark.integration
@posix_only
def test_progress_goes_to_a_terminal_and_leaves_json_alone(run, judge, forecasts):
    import pty

    screen, device = pty.openpty()
    line = ["solve", "judge.toml", "forecasts.csv", "--probability", "forecast", "--json"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    shown = b""
    with subprocess.Popen(
        [*PROGRAM, *line], stdout=subprocess.PIPE, stderr=device, env=environment, text=True
    ) as child:
        while child.poll() is None:
            if select.select([screen], [], [], 0.05)[0]:
                shown += os.read(screen, 1 << 16)
        assert child.stdout.read() == run("", *line).stdout
    os.close(device)
    os.close(screen)
    assert b"Reading" in shown


@pytest.mark.integration
@posix_only
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_leaves_the_earlier_file(run, judge, stop, status):
    run("solve judge.toml --save-predictor p.json")
    Path("t.csv").write_text("p\n" + "0.25\n" * 10_000_000)
    Path("o.csv").write_text("earlier")
    before = set(Path().iterdir())
    line = ["apply", "p.json", "t.csv", "--column", "p", "--output", "o.csv"]
    with subprocess.Popen(
        [*PROGRAM, *line],
        stderr=subprocess.PIPE,
        # A job in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        while child.poll() is None and set(Path().iterdir()) == before:
            time.sleep(0.01)
        time.sleep(0.2)
        child.send_signal(stop)
        assert child.stderr.read() == b""
    assert child.returncode == status
    assert (Path("o.csv").read_text(), set(Path().iterdir())) == ("earlier", before)
