"""Keep an export's slow work on disk, for the next export of the same model.

An entry is named by the content of all that decides it, never by a path or a date, so none can be
stale. It ends with a checksum. Whatever goes wrong with the cache, the work is simply done again.
"""

import hashlib
import io
import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

import meteor2
from meteor2.data.labels.store import default_cache
from meteor2.export.samples import Inputs
from meteor2.model.network import Network
from meteor2.runtime.atomic import locked, remove_cut_short, write_file
from meteor2.runtime.host import cpu_info, machine

Entry = list[dict[str, np.ndarray]]

MOST_BYTES = 2 << 30
# An entry is kept only where this many more would fit, to leave the bundle its room.
_SPARE_ROOM = 10
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return default_cache().with_name("exports")


def recalled(key: Iterable[bytes], make: Callable[[], Entry]) -> tuple[Entry, bool]:
    """What `make` gives, and whether an earlier export had made it."""
    threads = str(torch.get_num_threads()).encode()
    name = f"{_digest([_toolset(), threads, *key]).hex()}.entry"
    with suppress(OSError):
        if (entry := _read(cache_folder() / name)) is not None:
            return entry, True
    entry = make()
    with suppress(OSError):
        _write(cache_folder() / name, entry)
    return entry, False


def network_key(network: Network) -> bytes:
    described = network.config.model_dump(), network.layout.to_dict(), network.lift.structure
    tensors = *network.named_parameters(), *network.named_buffers()
    arrays = ((name, tensor.detach().cpu().numpy()) for name, tensor in tensors)
    return _digest([json.dumps(described).encode(), _digest(_spelt(arrays))])


def frames_key(frames: Iterable[Inputs]) -> bytes:
    return _digest(
        _digest(_spelt((f"{n} {t.scale} {t.zero_point}", t.stored) for n, t in frame.items()))
        for frame in frames
    )


@cache
def _toolset() -> bytes:
    """Our code, the libraries that compute, and the processor, whose kernels decide rounding."""
    sources = sorted(Path(meteor2.__file__).parent.rglob("*.py"))
    versions = [each.__version__ for each in (np, onnx, onnxruntime, torch)]
    versions += map(version, ("onnxscript", "onnx-ir"))
    features = re.findall(r"(?m)^(?:flags|Features)\b.*", cpu_info())[:1]
    return _digest([repr((versions, machine(), features)).encode(), *map(Path.read_bytes, sources)])


def _spelt(arrays: Iterable[tuple[str, np.ndarray]]) -> Iterator[bytes]:
    for name, array in arrays:
        yield f"{name} {array.dtype} {array.shape}".encode()
        yield array.tobytes()


def _digest(parts: Iterable[bytes | memoryview]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def _read(path: Path) -> Entry | None:
    data = path.read_bytes()
    if (
        _digest([path.name.encode(), memoryview(data)[:-_CHECKSUM_BYTES]])
        != data[-_CHECKSUM_BYTES:]
    ):
        return None
    with suppress(OSError):
        path.touch()
    file = io.BytesIO(data)
    return [{name: np.load(file) for name in names} for names in json.loads(file.readline())]


def _write(path: Path, entry: Entry) -> None:
    file = io.BytesIO()
    file.write(json.dumps([list(table) for table in entry]).encode() + b"\n")
    for array in (array for table in entry for array in table.values()):
        np.save(file, array, allow_pickle=False)
    file.write(_digest([path.name.encode(), file.getbuffer()]))
    size, folder = file.tell(), path.parent
    if size > MOST_BYTES // 2:
        return
    # It holds weights, and what they made of the user's frames.
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with locked(folder):
        remove_cut_short(folder)
        total = size
        for each in sorted(folder.glob("*.entry"), key=lambda each: -each.stat().st_mtime_ns):
            if (total := total + each.stat().st_size) > MOST_BYTES:
                each.unlink()
        if shutil.disk_usage(folder).free > _SPARE_ROOM * size:
            write_file(path, file.getvalue())
