"""Files and folders that appear whole or not at all."""

import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from meteor2.spec.errors import InputError

Ownership = Callable[[Path], Collection[str]]
"""Given a folder, the paths in it that an earlier run wrote. A listed folder is owned whole."""

_CUT_SHORT = ".{}.*.partial"
_OLD = "old"
_FULL_BELOW_BYTES = 1 << 16


def write_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(data)
        _sync(partial)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def remove_cut_short(folder: Path, name: str = "*") -> None:
    """What a kill left of `write_file`. No other process may be writing here."""
    for path in folder.glob(_CUT_SHORT.format(name)):
        path.unlink()


def check_replaceable(out: Path, owned: Ownership) -> None:
    """Refuse an `out` whose replacement would lose anything that we did not write."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"{out}: is a file; --out takes a folder")
    if out.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise InputError(f"{out}: cannot replace the working directory; choose another --out")
    if out.resolve().is_mount():
        raise InputError(f"{out}: cannot replace a mount point; use a folder inside it")
    ours = set(owned(out))
    for path in out.rglob("*"):
        name = path.relative_to(out)
        known = name.as_posix() in ours or name.parts[0] in ours
        known |= bool(ours) and "__pycache__" in name.parts
        known |= name.match(_CUT_SHORT.format("*")) and name.name[1:].rsplit(".", 2)[0] in ours
        if not known and (path.is_symlink() or not path.is_dir()):
            raise InputError(
                f"{out}: holds other files, such as {name}; choose another --out, or delete it"
            )


@contextmanager
def replacing_folder(out: Path, owned: Ownership) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` if the block succeeds. A second run that asks
    for `out` meanwhile is refused.

    The work lies in `.NAME.partial` beside it. The next run clears what a killed one left there,
    and puts the old `out` back if the kill came between the two renames that exchange them.
    """
    check_replaceable(out, owned)
    real = out.resolve()
    work = real.with_name(f".{real.name}.partial")
    with claimed(work, out):
        try:
            _clear(work, real)
            # A killed run's compiler may still be writing, so no two runs share a path.
            new = work / uuid.uuid4().hex[:8]
            new.mkdir()
            with _blaming_a_full_disk(new, out):
                yield new
                for path in (*new.rglob("*"), new):
                    _sync(path)
            check_replaceable(out, owned)
            if real.exists():
                real.rename(work / _OLD)
            new.rename(real)
            _sync(real.parent)
            with suppress(FileNotFoundError):
                (work / _OLD).rename(new)
        finally:
            _clear(work, real)
            with suppress(OSError):
                work.rmdir()


@contextmanager
def claimed(folder: Path, out: Path | None = None) -> Iterator[None]:
    """Make the folder, and refuse any other run that asks for it meanwhile. `out` is the name that
    the user knows it by."""
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder, fcntl.LOCK_NB))
        except BlockingIOError:
            raise InputError(
                f"{out or folder}: another run is writing here; wait, or choose another --out"
            ) from None
        yield


@contextmanager
def locked(folder: Path, flags: int = 0) -> Iterator[None]:
    """Make the folder, and wait until no other process holds it. A killed one lets go."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
                # Its last holder may have removed it, and a third run made it again.
                if not os.path.samestat(os.fstat(descriptor), folder.stat()):
                    continue
            except FileNotFoundError:
                continue
            yield
            return


def _clear(work: Path, out: Path) -> None:
    if work.is_symlink():
        raise InputError(f"{work}: is a link, where meteor2 keeps unfinished work; remove it")
    old = work / _OLD
    if old.exists():
        # It is renamed before it is removed, so that no half of it is ever put back.
        is_replaced = out.exists() and any(out.iterdir())
        old.rename(work / uuid.uuid4().hex[:8] if is_replaced else out)
    for path in work.iterdir():
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _blaming_a_full_disk(folder: Path, out: Path) -> Iterator[None]:
    """Compilers and libraries tell of a full disk in their own ways, or by a file cut short."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError):
            inside = str(error.filename).startswith(str(folder))
            if inside or (error.errno in (errno.EFBIG, errno.EDQUOT) and not error.filename):
                raise OSError(error.errno, error.strerror, str(out)) from error
        disk = shutil.disk_usage(folder.parent)
        if disk.total and disk.free < _FULL_BELOW_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out)) from error
        raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
