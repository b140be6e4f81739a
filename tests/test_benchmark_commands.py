"""The benchmark of every command: that it has them all, and its wiring. No time is asserted."""

import inspect
import re
import subprocess
import sys

import pytest
import typer.main

import meteor2
from benchmarks.commands.__main__ import main
from benchmarks.commands.rows import Case, read_rows
from benchmarks.commands.runner import Failed, Runner
from meteor2.cli import app
from tests.conftest import ROOT

ROWS, MAKERS = read_rows()
CASES = [case for row in ROWS for case in row.cases]


def commands(group, path="meteor2"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_every_command_has_a_row_with_options_that_it_knows():
    for name, command in commands(typer.main.get_command(app)):
        lines = [case.line for case in CASES if f"{name} " in f"{case.line} "]
        known = {option for each in command.params for option in (*each.opts, *each.secondary_opts)}
        assert lines, f"add `{name}` to benchmarks/commands/rows.toml"
        assert set(re.findall(r"--[\w-]+", " ".join(lines))) <= known


def test_every_public_function_has_a_row():
    public = {name for name in meteor2.__all__ if inspect.isfunction(getattr(meteor2, name))}
    assert len(public) > 20 and public - {case.function for case in CASES} == set()


def test_every_job_of_a_bundles_runner_has_a_row():
    usage = subprocess.check_output([sys.executable, ROOT / "export" / "run.py", "-h"], text=True)
    timed = {job for case in CASES for job in re.findall(r"run\.py (\w+)", case.line)}
    assert timed == set(re.search(r"{(.+?)}", usage)[1].split(","))


def test_every_input_is_made_by_some_case():
    assert {name for case in (*CASES, *MAKERS.values()) for name in case.files("@")} <= set(MAKERS)


def test_a_row_runs_alone_and_prints_markdown(tmp_path, capsys):
    assert main(["load_rig", "--small", "--work", str(tmp_path / "a b")]) == 0
    header, _, row = (line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[:3])
    assert len(row) == len(header) and row[:2] == [" `load_rig` ", " 1 camera "]
    assert meteor2.load_rig(tmp_path / "a b" / "rig1.toml" / "rig1.toml").names == ("cam0",)


def test_a_case_has_a_cache_of_its_own_and_fails_if_its_function_never_ran(tmp_path):
    runner = Runner(tmp_path, {}, None)
    assert runner.cost(Case("", "echo $XDG_CACHE_HOME")).output.startswith(str(tmp_path))
    for case in Case("", "meteor2 --help", "verify_bundle"), Case("", "exit 2"):
        with pytest.raises(Failed):
            runner.cost(case)


def test_a_folder_of_the_users_is_no_place_to_work(tmp_path):
    (tmp_path / "demo").mkdir()
    with pytest.raises(SystemExit, match="holds other files"):
        Runner(tmp_path, {}, None)
