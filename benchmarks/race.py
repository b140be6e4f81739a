"""Ours against the yardstick: one runtime, precision and thread count, interleaved in one run.

    python -m benchmarks.race --rig front --target onnxruntime --target openvino

Both sides go through the same capture, quantizer, compiler and back end. Inference is timed on
inputs that are already in the artifact's layout.
"""

import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from onnx import ModelProto

from benchmarks.yardstick import Yardstick
from meteor2.cli.common import print_table, progress
from meteor2.data.rig_source import load_rig
from meteor2.export.calibrate import Calibration, calibrate
from meteor2.export.capture import capture, capture_network
from meteor2.export.quantize import quantize
from meteor2.export.rewrites import apply_named
from meteor2.export.synthetic import picture
from meteor2.model.config import load_config
from meteor2.model.network import Network, layout_for
from meteor2.model.trunk import Trunk
from meteor2.runtime import timing
from meteor2.runtime.backends import backend_class
from meteor2.runtime.host import machine
from meteor2.runtime.tensors import Tensor
from meteor2.spec.heads import CONTEXT, IMAGE, SPEED, kind_of
from meteor2.spec.manifest import TensorInfo
from meteor2.targets.graph import Graph
from meteor2.targets.isolation import compile_graph
from meteor2.targets.profile import Profile, load_profile
from meteor2.targets.toolchains import Job, toolchain_named


@dataclass
class Contender:
    model: ModelProto

    @cached_property
    def gmac(self) -> float:
        graph = Graph(self.model)
        return sum(map(graph.macs, graph.nodes)) / 1e9

    @cached_property
    def inputs(self) -> dict[str, "_Batch"]:
        graph = Graph(self.model)
        return {name: _Batch.filling(name, graph.static_shape(name)) for name in graph.inputs}

    @cached_property
    def calibration(self) -> Calibration:
        """One frame is enough: scales do not change the time."""
        return calibrate(self.model, [self.inputs])

    def loaded(
        self, profile: Profile, precision: str, threads: int, folder: Path
    ) -> Callable[[], Any]:
        toolchain, graph = (
            toolchain_named(profile.toolchain),
            apply_named(self.model, profile.rewrites)[0],
        )
        if precision == "int8":
            graph = quantize(graph, self.calibration, toolchain.spelling)
        folder.mkdir()
        job = Job("model", folder, precision, profile.options)
        artifact = compile_graph(toolchain, graph, job, profile.compile_limit_s).artifact
        backend = backend_class(toolchain.backend)(folder, artifact, precision, threads)
        feeds = {info.name: self.inputs[info.name].for_artifact(info) for info in artifact.inputs}
        return lambda: backend.run(feeds)


class _Batch(Tensor):
    """One picture, repeated as often as the input's batch asks."""

    @classmethod
    def filling(cls, name: str, shape: tuple[int, ...]) -> "_Batch":
        _, channels, rows, columns = shape
        if name == SPEED:
            return cls(np.full((1, 1, 1), 10, np.float32))
        pixels = np.resize(picture(0, rows, columns), (rows, columns, channels))
        return cls(pixels if kind_of(name) == IMAGE else pixels.astype(np.float32) / 64)

    def for_artifact(self, info: TensorInfo) -> np.ndarray:
        return super().for_artifact(info).repeat(info.shape[0], axis=0)


def contenders(
    rig_name: str, lifts: list[str], input_size: str | None, batch: bool
) -> dict[str, Contender]:
    """`lifts` may name presets too."""
    rig, field = load_rig(rig_name), {}
    for lift in lifts:
        for crop in (True, False):
            config = load_config(rig, lift, input_size=input_size).model_copy(update={"crop": crop})
            network = Network(config, layout_for(config, rig))
            field[lift if crop else f"{lift}, no crop"] = Contender(capture_network(network))
            if crop and lift == lifts[0]:
                field["trunk alone"] = Contender(_trunk_alone(network))
    # The yardstick takes the last network's frames, which are whole.
    apart = {name: shape for name, shape in network.input_shapes.items() if name != SPEED}
    forms = {"yardstick": apart}
    if batch and len(apart) > 1 and len(set(apart.values())) == 1:
        forms["yardstick, batched"] = {"image.all": (len(apart), *next(iter(apart.values()))[1:])}
    for name, shapes in forms.items():
        field[name] = Contender(capture(Yardstick(len(apart) > 1), shapes, Yardstick.forward))
    return field


def _trunk_alone(network: Network) -> ModelProto:
    """On the cropped frames. No network that has the whole ResNet-18 can be faster."""

    def run(trunk: Trunk, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name.replace(IMAGE, CONTEXT, 1): trunk(x)[-1] for name, x in inputs.items()}

    images = {name: shape for name, shape in network.input_shapes.items() if name != SPEED}
    return capture(network.trunk, images, run)


def main(
    rig: str = "front",
    lift: Annotated[list[str] | None, typer.Option(help="Or a preset. Default: polar.")] = None,
    target: Annotated[
        list[str] | None, typer.Option(help="Default: onnxruntime, openvino.")
    ] = None,
    precision: Annotated[list[str] | None, typer.Option(help="Default: fp32, int8.")] = None,
    threads: Annotated[list[int] | None, typer.Option(help="Default: 1.")] = None,
    input_size: str | None = None,
    batch: Annotated[
        bool, typer.Option(help="Race the yardstick's cameras as a batch too.")
    ] = True,
    runs: int = 15,
    out: Annotated[Path | None, typer.Option(help="Write the results as JSON.")] = None,
) -> None:
    progress("capturing")
    field, rows = contenders(rig, lift or ["polar"], input_size, batch), []
    settings = [
        (load_profile(name), each, count)
        for name in target or ["onnxruntime", "openvino"]
        for each in precision or ["fp32", "int8"]
        for count in threads or [1]
    ]
    for profile, each, count in settings:
        progress(f"{profile.name}, {each}, {count} threads")
        with tempfile.TemporaryDirectory() as folder:
            calls = {
                name: contender.loaded(profile, each, count, Path(folder, str(number)))
                for number, (name, contender) in enumerate(field.items())
            }
            times = timing.race(calls, runs)
            del calls
        best_ms = min(times[name]["median"] for name in field if name.startswith("yardstick"))
        rows += [
            {
                "target": profile.name, "precision": each, "threads": count, "network": name,
                "gmac": round(contender.gmac, 1), "median_ms": round(times[name]["median"], 1),
                "min_ms": round(times[name]["min"], 1),
                "speed_up": round(best_ms / times[name]["median"], 2),
            }
            for name, contender in field.items()
        ]  # fmt: skip
    print_table(list(rows[0]), (list(row.values()) for row in rows))
    typer.echo(f"{rig}: measured on {machine()}, {runs} runs")
    if out:
        out.write_text(json.dumps({"machine": machine(), "rig": rig, "runs": runs, "rows": rows}))


if __name__ == "__main__":
    typer.run(main)
