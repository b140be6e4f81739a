"""Whatever stops a write, and whenever, the old result or the new one is left whole."""

import errno
import os
import select
import shutil
import subprocess
import sys
import threading

import pytest

from meteor2 import InputError
from meteor2.runtime.atomic import claimed, locked, replacing_folder, write_file

# It stops a fork of itself at each line of `atomic.py` in turn, and prints what is left.
STOPPING = """
import contextlib, itertools, os, pathlib, signal, sys
from meteor2.runtime import atomic

out, lines = pathlib.Path("b"), itertools.count()

def write(text):
    with atomic.replacing_folder(out, lambda _: "xy") as folder:
        for name in "xy":
            atomic.write_file(folder / name, text)

def trace(frame, event, _):
    if frame.f_code.co_filename == atomic.__file__:
        if event == "line" and next(lines) == last:
            os.kill(os.getpid(), getattr(signal, sys.argv[1]))
        return trace

def left():
    return "".join(path.read_text() for path in out.glob("*")) or "none"

os.fsync = int
signal.signal(signal.SIGINT, signal.default_int_handler)
for last in itertools.count():
    write(b"old")
    if not os.fork():
        sys.settrace(trace)
        with contextlib.suppress(KeyboardInterrupt):
            write(b"new")
        os._exit(next(lines) <= last)
    ended = os.wait()[1] == 256
    at_once = left()
    with contextlib.suppress(ZeroDivisionError), atomic.replacing_folder(out, lambda _: "xy"):
        1 / 0
    print(at_once, left(), *os.listdir(), flush=True)
    if ended:
        break
"""


@pytest.mark.parametrize(("how", "gaps"), [("SIGKILL", ["none oldold b"]), ("SIGINT", [])])
def test_a_stop_at_any_line_loses_nothing_even_if_the_next_run_fails(tmp_path, how, gaps):
    done = subprocess.run(
        [sys.executable, "-c", STOPPING, how], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    states = done.stdout.splitlines()
    assert len(states) > 50
    assert list(dict.fromkeys(states)) == ["oldold oldold b", *gaps, "newnew newnew b"]


def test_a_second_run_into_one_folder_is_refused_and_harms_nothing(tmp_path):
    with replacing_folder(tmp_path / "b", lambda _: "a") as first:
        (first / "a").write_text("first")
        with pytest.raises(InputError, match="b: another run is writing here"):
            replacing_folder(tmp_path / "b", lambda _: "a").__enter__()
        with replacing_folder(tmp_path / "beside", lambda _: ()):
            pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "beside"]


def test_an_export_into_a_training_runs_folder_does_not_wait_for_its_end(tmp_path):
    def export():
        with replacing_folder(tmp_path / "bundle", lambda _: ()):
            pass

    with claimed(tmp_path):
        thread = threading.Thread(target=export, daemon=True)
        thread.start()
        thread.join(60)
        assert (tmp_path / "bundle").is_dir()


def test_a_lock_on_a_folder_that_is_removed_meanwhile_is_taken_on_the_new_one(
    tmp_path, monkeypatch
):
    folder, real, removals = tmp_path / "f", os.open, iter([True])

    def opened_just_before_its_removal(*arguments):
        descriptor = real(*arguments)
        if next(removals, False):
            folder.rmdir()
            folder.mkdir()
        return descriptor

    monkeypatch.setattr(os, "open", opened_just_before_its_removal)
    with locked(folder), pytest.raises(InputError, match="another run"), claimed(folder):
        pass


def test_a_link_in_the_place_of_the_unfinished_work_is_not_followed(tmp_path):
    (tmp_path / "mine" / "data").mkdir(parents=True)
    (tmp_path / ".b.partial").symlink_to("mine")
    with pytest.raises(InputError, match="is a link"), replacing_folder(tmp_path / "b", set):
        pass
    assert (tmp_path / "mine" / "data").is_dir()


def test_what_a_kill_left_of_our_own_file_does_not_protect_a_folder(tmp_path):
    for name in (".a.0123abcd.partial", "a"):
        write_file(tmp_path / "b" / name, b"")
    with replacing_folder(tmp_path / "b", lambda _: "a"):
        pass
    write_file(tmp_path / "b" / ".mine.0123abcd.partial", b"")
    with pytest.raises(InputError, match="other files"):
        replacing_folder(tmp_path / "b", lambda _: "a").__enter__()


def test_a_compiler_that_fails_on_a_full_disk_is_not_blamed(tmp_path, monkeypatch):
    with pytest.raises(RuntimeError), replacing_folder(tmp_path / "b", set):
        raise RuntimeError("basic_ios::clear: iostream error")
    full = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(OSError) as caught, replacing_folder(tmp_path / "b", set):
        raise RuntimeError("basic_ios::clear: iostream error")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(tmp_path / "b"))


HANGING = """
import os, signal
from meteor2.targets.toolchains.onnx import Onnx

class Hanging(Onnx):
    isolated = True

    def compile(self, model, job):
        with open("pipe", "w") as pipe:
            os.write(pipe.fileno(), b"compiling")
            signal.alarm(100)
            signal.pause()
"""
COMPILING = """
import onnx, hanging
from meteor2.targets.isolation import compile_graph
compile_graph(hanging.Hanging(), onnx.ModelProto(), None, 900)
"""


def test_a_hung_compiler_does_not_outlive_a_killed_export(tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING)
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", COMPILING], cwd=tmp_path, env=environment) as run:
        started = select.select([pipe], [], [], 200)[0] and os.read(pipe, 99)
        run.kill()
    assert started == b"compiling"
    assert select.select([pipe], [], [], 60)[0] and not os.read(pipe, 99)
    os.close(pipe)
