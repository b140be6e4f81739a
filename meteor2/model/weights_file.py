"""Safetensors files, loaded strictly."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from meteor2.runtime.atomic import write_file
from meteor2.spec.documents import MAX_BYTES, Document, check_format, checksum, parse
from meteor2.spec.errors import InputError

MAX_FILE_BYTES = 2 << 30
_CHECKSUM = "checksum"


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata."""
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a' if path.is_dir() else 'no such'} file")
    with path.open("rb") as raw:
        header_bytes = int.from_bytes(raw.read(8), "little")
    if (size := path.stat().st_size) > MAX_FILE_BYTES or 2 * MAX_BYTES < header_bytes < size:
        raise InputError(
            f"{path}: weights may take {MAX_FILE_BYTES >> 30} GB, and their header "
            f"{2 * MAX_BYTES >> 20} MB; this is some other file"
        )
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path}: cut short, or not a safetensors file ({error})") from error


def write_weights(path: Path, tensors: dict[str, Tensor], key: str, header: Document) -> None:
    """`header` is kept as JSON under `key` of the metadata, with a checksum of it all."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    try:
        header = parse(json.dumps(header))
    except ValueError as error:
        raise InputError(f"{path}: its header could not be read back, as {error}") from error
    header[_CHECKSUM] = checksum(header, _CHECKSUM, _contents(stored))
    write_file(path, save(stored, {key: json.dumps(header)}))


def checked_header(path: Path, tensors: dict[str, Tensor], text: str, newest: int) -> Document:
    """What `write_weights` was given. Another program that edits a file leaves out the checksum."""
    header = parse(text)
    check_format(header, newest, path)
    if _CHECKSUM in header and header.pop(_CHECKSUM) != checksum(
        header, _CHECKSUM, _contents(tensors)
    ):
        raise InputError(f"{path}: changed since it was saved; copy it again")
    return header


def _contents(tensors: dict[str, Tensor]) -> Iterator[Any]:
    for name, tensor in sorted(tensors.items()):
        yield f"{name} {tensor.dtype} {list(tensor.shape)}".encode()
        yield tensor.reshape(-1).view(torch.uint8).numpy()


def load_strictly(module: nn.Module, state: dict[str, Tensor], complaint: str) -> None:
    """Every tensor must be there, in its shape and finite, and no other."""
    wanted = module.state_dict()
    shared = [name for name in wanted if name in state]
    problems = {
        "lacks": [name for name in wanted if name not in state],
        "has an unexpected": [name for name in state if name not in wanted],
        "has another shape for": [n for n in shared if state[n].shape != wanted[n].shape],
        "has another type for": [
            n for n in shared if state[n].is_floating_point() != wanted[n].is_floating_point()
        ],
        "has a NaN or infinity in": [
            n for n in shared if not torch.isfinite(state[n].float()).all()
        ],
    }
    for problem, names in problems.items():
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise InputError(f"{complaint}: it {problem} {names[0]}{more}")
    module.load_state_dict(state)
