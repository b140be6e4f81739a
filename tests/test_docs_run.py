"""Run each page's commands and Python, in order, in a folder of its own.

Sizes are cut down (`shrunk.py`), and files that a page only names are made for it (`stand_ins.py`).
What is meant for a board runs on a bundle for this machine.
"""

import ast
import re
import shutil
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest

import meteor2
from tests import shrunk
from tests.manual import EXTENDING, PAGES, commands_in
from tests.recordings import image, write_images
from tests.stand_ins import StandIns

WORDS = {"T": "onnxruntime"}
OUTPUTS = ("--out", "--video", "--save", "--html")
GATES = ("check", "drive")
"""A stand-in may fail these."""
RUNNABLE = {
    name: page
    for name, page in PAGES.items()
    if name != EXTENDING and any(kind in ("sh", "python") for kind, _ in page.blocks)
}


@pytest.fixture(scope="module")
def stand_ins(simulated, exported, tmp_path_factory):
    return StandIns(simulated, exported, tmp_path_factory)


@pytest.fixture(scope="module")
def on_the_board(exported, tmp_path_factory):
    """`on_the_board(words)`: what `run.py` prints."""
    bundle = shutil.copytree(exported("onnxruntime")[0], tmp_path_factory.mktemp("board") / "b")
    write_images(bundle.parent / "frames", meteor2.load_rig("front").cameras[0], 1)

    @cache
    def run(*words):
        fewer = ["--runs", "1"] * (words[0] in ("bench", "report"))
        command = [sys.executable, bundle / "run.py", *words, *fewer]
        return subprocess.check_output(command, cwd=bundle.parent, text=True)

    run.bundle = bundle
    return run


class Reader:
    """Someone who works through one page."""

    def __init__(self, page, stand_ins, on_the_board):
        self._page, self._stand_ins, self._on_the_board = page, stand_ins, on_the_board
        self._names = {"meteor2": meteor2}
        self.not_installed = set()

    def shell(self, script):
        for command in commands_in(script):
            match [WORDS.get(word, word) for word in command.words]:
                case ["meteor2", *words]:
                    printed = self._meteor2(words, command.environment)
                case ["torchrun", *words]:
                    printed = self._meteor2(words[words.index("meteor2") + 1 :], {})
                case ["python" | "python3", script, *words] if script.endswith("run.py"):
                    printed = self._on_the_board(*words)
                case _:
                    continue
            if command.stdout:
                Path(command.stdout).write_text(printed)

    def python(self, code):
        tree = ast.parse(code)
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._provide(node.value)
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if used & {"model", "frame", "frames"}:
            self._names = self._in_a_loop() | self._names
        with shrunk.shrunk():
            exec(compile(tree, self._page, "exec"), self._names)

    def _in_a_loop(self):
        """What an example may take from the text around it."""
        model = meteor2.load_bundle(self._on_the_board.bundle)
        frame = meteor2.Frame({"front": image(model.layout.rig.front, 0)}, speed_mps=12.0)
        given = {"model": model, "frame": frame, "frames": [frame], "perception": model(frame)}
        return given | {"speed_mps": 12.0, "command": "left"}

    def _provide(self, word):
        path = Path(word.partition(":")[0])
        if re.fullmatch(r"\w[\w./-]*", str(path)) and not path.exists():
            self._stand_ins.provide(self._page, path)

    def _meteor2(self, words, environment):
        named = [w for before, w in pairwise(words) if before in ("--target", "setup")]
        if missing := set(named) & not_installed():
            self.not_installed |= missing
            return ""
        if "--import" in words:
            words[1] = str(
                shutil.copytree(self._on_the_board.bundle, "flashed", dirs_exist_ok=True)
            )
        for before, word in pairwise(words):
            if before not in OUTPUTS:
                self._provide(word)
            elif Path(word).is_file():  # Examples that share a name are alternatives.
                Path(word).unlink()
            elif words[0] == "train":
                shutil.rmtree(word, ignore_errors=True)
        return shrunk.run(words, environment, codes=(0, 1) if words[0] in GATES else (0,))


@cache
def not_installed():
    return {each["name"] for each in meteor2.list_targets() if not each["installed"]}


@pytest.mark.parametrize("page", RUNNABLE.values(), ids=RUNNABLE)
def test_a_pages_examples_run(page, stand_ins, on_the_board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader(page.name, stand_ins, on_the_board)
    for kind, text in page.blocks:
        if kind in ("sh", "python"):
            (reader.shell if kind == "sh" else reader.python)(text)
    if reader.not_installed:
        pytest.skip(f"all but the commands for {', '.join(reader.not_installed)} ran")
