"""Run a compiler in a process of its own, with a time limit."""

import contextlib
import ctypes
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from onnx import ModelProto

from meteor2.spec.errors import Meteor2Error, ToolchainError
from meteor2.targets.toolchains import Compiled, Job, Placement, Toolchain

_PR_SET_PDEATHSIG = 1


def compile_graph(toolchain: Toolchain, model: ModelProto, job: Job, limit_s: float) -> Compiled:
    if not toolchain.isolated:
        return toolchain.compile(model, job)
    return _isolated(toolchain, "compile", model, job, limit_s)


def ask_compiler(
    toolchain: Toolchain, model: ModelProto, job: Job, limit_s: float
) -> Placement | None:
    """Anyone's graph can crash even a runtime that ours do not, so this is always isolated."""
    if type(toolchain).place is Toolchain.place:
        return None
    return _isolated(toolchain, "place", model, job, limit_s)


def _isolated(
    toolchain: Toolchain, method: str, model: ModelProto, job: Job, limit_s: float
) -> Any:
    name = type(toolchain).__name__
    with tempfile.TemporaryDirectory() as folder:
        mailbox, log = Path(folder, "job"), Path(folder, "log")
        mailbox.write_bytes(pickle.dumps((toolchain, method, model.SerializeToString(), job)))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with log.open("wb") as output:
            command = [sys.executable, "-P", "-m", __name__, str(mailbox), str(os.getpid())]
            process = subprocess.Popen(
                command, stdout=output, stderr=output, env=environment, process_group=0
            )
        try:
            status = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            raise ToolchainError(
                f"the {name} compiler hung for {limit_s:g} s and was stopped; if it is only slow, "
                "raise compile_limit_s in a profile that extends this target"
            ) from None
        finally:
            # The compiler's own children, such as a linker, go with it.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status or not mailbox.with_name("result").exists():
            last = log.read_text(errors="replace").strip()[-400:]
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else "failed"
            raise ToolchainError(f"the {name} compiler {how}; try its tested version. {last}")
        result = pickle.loads(mailbox.with_name("result").read_bytes())
    if isinstance(result, Meteor2Error):
        raise result
    return result


def _serve(mailbox: Path) -> None:
    toolchain, method, model, job = pickle.loads(mailbox.read_bytes())
    try:
        result = getattr(toolchain, method)(ModelProto.FromString(model), job)
    except Meteor2Error as error:
        result = error
    mailbox.with_name("result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    # The time limit is the parent's to enforce, so a compiler must not outlive it.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() == int(sys.argv[2]):
        _serve(Path(sys.argv[1]))
