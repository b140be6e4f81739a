"""The docs' links, names and command lines, without running any. `test_docs_run.py` runs them."""

import argparse
import ast
import re
import runpy
import tomllib
from contextlib import suppress
from functools import cache

import pytest
import typer
from conftest import ROOT

import meteor2
from meteor2.cli import app
from meteor2.model.config import load_config
from meteor2.targets.profile import load_profile
from tests.manual import EXTENDING, PAGES, Page, commands_in

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
MAKEFILE = (ROOT / "Makefile").read_text()
# Other people's programs that the docs name, and what here runs them in the same way.
RUN_BY = {
    "apt": ".ci/setup-tvm.sh",
    "cmake": "tests/test_tvm_runner.py",
    "cache/runner/tvm_runner": "tests/test_tvm_runner.py",
}
PLAIN_SHELL = ("cd", "scp")
OTHERS_OPTIONS = {"--nnodes", "--rdzv-endpoint", "--basetemp"}


class Parsed(Exception):
    pass


def parse(words, whole, program=app):
    """In running text a command may lack what it requires, or have a placeholder for a value."""
    command = typer.main.get_command(program)
    while hasattr(command, "commands") and words:
        command, words = command.commands[words[0]], words[1:]
    if whole or words:
        with suppress(*[typer.BadParameter] * (not whole)):
            command.make_context(command.name, list(words))


def parse_script(path, words, whole):
    """Run a script as far as its parser."""
    path = path if path.exists() else path.with_suffix("") / "__main__.py"
    if not re.search("argparse|typer", path.read_text()):
        assert not any(word.startswith("-") for word in words), f"{path.name} has no options"
        return

    def with_typer(program):
        parse(words, whole, program)
        raise Parsed

    def with_argparse(parser, _=None):
        if whole or words:
            assert not parser.parse_known_args(words)[1]
        raise Parsed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed):
        patch.setattr(typer.Typer, "__call__", with_typer)
        patch.setattr(argparse.ArgumentParser, "parse_args", with_argparse)
        runpy.run_path(str(path), run_name="__main__")


def check_command(words, whole):
    match words:
        case ["meteor2", *rest]:
            parse(rest, whole)
        case ["torchrun", *rest]:
            parse(rest[rest.index("meteor2") + 1 :], whole)
        case ["python" | "python3", "-m", module, *rest]:
            parse_script(ROOT / f"{module.replace('.', '/')}.py", rest, whole)
        case ["python" | "python3", script, *rest] if script.endswith("run.py"):
            parse_script(ROOT / "export/run.py", rest, whole)
        case ["pip", "install", *rest]:
            pins = {pin for extra in EXTRAS.values() for pin in extra}
            for word in rest:
                if extras := re.fullmatch(r"\.\[(.*)\]", word):
                    assert set(extras[1].split(",")) <= EXTRAS.keys()
                elif "=" in word:
                    assert word in pins
        case ["make", target]:
            assert re.search(rf"(?m)^{target}:", MAKEFILE)
        case ["pytest", *rest]:
            assert all((ROOT / w.split("::")[0]).exists() for w in rest if w.startswith("tests/"))
        case [program, *_] if whole and program not in PLAIN_SHELL:
            assert program.split("/")[-1] in (ROOT / RUN_BY[program]).read_text()


@each_page
def test_every_command_parses(page):
    assert {kind for kind, _ in page.blocks} <= {"sh", "python", "toml", "text", "json"}
    spans = (span for span in page.spans if re.match(r"(meteor2|python3?|pip|make|pytest) ", span))
    # What stands in brackets is optional, and still has to exist.
    spans = (re.sub(r"\[(--[^]]*)\]", r"\1", span) for span in spans)
    quoted = [command for span in spans for command in commands_in(span)]
    for command in (*page.commands, *quoted):
        print(command)
        check_command(command.words, whole=command not in quoted)


def test_the_demos_commands_parse():
    lines = re.findall(r"\$\(BIN\)/meteor2 (.*)", MAKEFILE)
    assert lines
    for line in lines:
        parse(line.split(), whole=True)


@pytest.mark.parametrize(
    "line",
    [
        "meteor2 exprot --target tvm",
        "meteor2 export --traget tvm",
        "meteor2 export",
        "meteor2 drive demo --routes many",
        "python run.py verify --speed 3",
        "python -m benchmarks.race --fast",
        "python -m benchmarks.nothing",
        "pip install '.[nothing]'",
        "make nothing",
        "curl example",
    ],
)
def test_a_wrong_command_would_be_found(line):
    (command,) = commands_in(line)
    with pytest.raises(Exception):  # noqa: B017
        check_command(command.words, whole=True)


@cache
def known_options():
    pending, names = [typer.main.get_command(app)], {"--help"}
    while pending:
        command = pending.pop()
        pending += getattr(command, "commands", {}).values()
        names |= {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    for path in (ROOT / "export/run.py", *ROOT.glob("benchmarks/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant):
                names.add(node.value)
            elif isinstance(node, ast.FunctionDef) and node.name == "main":
                names |= {f"--{each.arg.replace('_', '-')}" for each in node.args.args}
    return names | OTHERS_OPTIONS


@each_page
def test_every_option_and_file_that_is_named_exists(page):
    spans = " ".join(span for span in page.spans if span.startswith("--"))
    assert set(re.findall(r"--[a-z][\w-]*", spans)) - known_options() == set()
    ours = r"(meteor2|benchmarks|tests|lifts|targets|export|docs|\.ci)/[a-z0-9_./-]*"
    paths = [span for span in page.spans if re.fullmatch(ours, span)]
    missing = [p for p in paths if not any((top / p).exists() for top in (ROOT, ROOT / "meteor2"))]
    assert missing == []


@each_page
def test_every_link_leads_somewhere(page):
    for link in (each for each in page.links if "://" not in each):
        file, _, anchor = link.partition("#")
        path = (page.path.parent / file).resolve() if file else page.path
        assert path.exists(), link
        assert not anchor or anchor in Page(str(path)).anchors, link


def test_the_readme_lists_every_page():
    assert {name for name in PAGES if name.startswith("docs/")} <= set(PAGES["README.md"].links)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=page.name)
        for page in PAGES.values()
        for kind, text in page.blocks
        if kind == "toml" and page.name != EXTENDING
    ],
)
def test_every_toml_example_loads(text, tmp_path):
    path, keys = tmp_path / "example.toml", tomllib.loads(text)
    path.write_text(
        text if keys.keys() & {"camera", "extends"} else f'extends = "conv-only"\n{text}'
    )
    if "camera" in keys:
        assert meteor2.load_rig(path).cameras
    elif (ROOT / "lifts" / f"{keys.get('extends')}.toml").exists():
        assert load_config(meteor2.load_rig("front"), path).lift
    else:
        assert load_profile(path).name == "example"
