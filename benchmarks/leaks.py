"""Memory that many frames leave behind in each host runtime: `python -m benchmarks.leaks`.

Each frame is preprocessed, inferred, decoded and judged. The network is tiny, since a leak comes
with each call, whatever its size. It reads glibc's count of the bytes in use, which unlike the
resident size does not move in steps.
"""

import ctypes
import gc
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import typer
from torch import Tensor, nn

from meteor2.data.rig_source import load_rig
from meteor2.export.pipeline import write_bundle
from meteor2.export.prepared import Prepared
from meteor2.export.request import Request
from meteor2.geometry.rig import Rig
from meteor2.model.layers import ConvNorm
from meteor2.model.network import build_network
from meteor2.runtime.model import load_bundle
from meteor2.runtime.reference import Reference

HOSTS = ["onnxruntime", "openvino", "tflite", "tvm"]
_WARM_UP = 100
_PRESET = """
extends = "{lift}"
input_size = [64, 96]
detail = false
neck_channels = 16
lift_channels = 8
fine_channels = 16
coarse_channels = 16
area = {{ cell_m = 0.8, ahead_m = 25.6, behind_m = 0.0, side_m = 12.8 }}
"""
_RINGS = (
    'rings = [{ name = "near", cell_m = 1.6, ahead_m = 25.6, behind_m = 0.0, side_m = 12.8 }]\n'
)


class _Trunk(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [ConvNorm(cin, 16, stride=2) for cin in (3, 16, 16)]
        nn.init.constant_(layers[0].norm.weight, 1 / 128)
        self.stages = nn.Sequential(*layers)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [pixels, self.stages(pixels)]


class _Neck(nn.Module):
    def forward(self, stages: list[Tensor]) -> Tensor:
        return stages[1]


class _MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def tiny(lift: str = "polar") -> Prepared:
    rig = Rig((load_rig("front").cameras[0].resized(192),))
    with tempfile.TemporaryDirectory() as folder:
        preset = Path(folder, "tiny.toml")
        preset.write_text(_PRESET.format(lift=lift) + _RINGS * (lift != "polar"))
        network = build_network(rig, preset=preset)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network.register_module("trunk", _Trunk())
    network.register_module("neck", _Neck())
    return Prepared(network.eval())


def in_use() -> tuple[int, int]:
    """Bytes from malloc, and Python's small objects."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _MallocInfo
    counts = mallinfo2().counts
    mapped, allocated = counts[4], counts[7]
    return mapped + allocated, sys.getallocatedblocks()


def growth(step: Callable[[int], object], count: int) -> tuple[int, int]:
    """Of `in_use`, over `count` steps that follow a warm-up."""
    for number in range(_WARM_UP):
        step(number)
    before = in_use()
    for number in range(count):
        step(number)
    after = in_use()
    return after[0] - before[0], after[1] - before[1]


def frames_through(prepared: Prepared, target: str, split: bool = False) -> Callable[[int], object]:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "bundle")
        write_bundle(prepared, Request.checked(target, bundle, "int8", split))
        model, reference = load_bundle(bundle), Reference.read(bundle)
    frames = [reference.frame(model.layout, n) for n in range(len(reference.pictures))]
    return lambda number: model(frames[number % len(frames)])


def main(
    target: list[str] = HOSTS, lift: str = "polar", split: bool = False, frames: int = 10_000
) -> None:
    prepared = tiny(lift)
    for name in target:
        grown_bytes, objects = growth(frames_through(prepared, name, split), frames)
        print(f"{name}: {frames} frames, {grown_bytes:+} bytes, {objects:+} Python objects")


if __name__ == "__main__":
    typer.run(main)
