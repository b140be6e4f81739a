"""The whole network, from one config and one layout."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from meteor2.data.rig_source import load_rig
from meteor2.geometry.layout import Layout
from meteor2.geometry.rig import Rig
from meteor2.geometry.view import views_of
from meteor2.lifts import lift_class
from meteor2.model import parts
from meteor2.model.config import Config, default_rig, load_config
from meteor2.model.trunk import Trunk
from meteor2.runtime.extra_inputs import extra_shapes
from meteor2.spec.classes import COMMANDS
from meteor2.spec.errors import InputError, choose
from meteor2.spec.heads import (
    ALL_TASKS,
    BEV,
    CONTEXT,
    IMAGE,
    LANE_SUBDIVISION,
    MAX_SPEED_MPS,
    SCENE,
    SPEED,
    is_output,
    kind_of,
    tensor_name,
)
from meteor2.spec.inputs import INPUTS


@dataclass(frozen=True)
class Provenance:
    """Where the weights come from."""

    trunk: str = "seeded"
    trained_on: tuple[str, ...] = ()
    """Names of the training data. Empty for untrained weights."""
    changes: tuple[str, ...] = ()
    """Moves to another lift or rig since then."""
    top_speed_mps: float = MAX_SPEED_MPS
    """A little above the fastest that training showed it. It knows nothing of driving faster."""
    commands: tuple[str, ...] = COMMANDS
    """Those that training showed it. The plan's other modes are untaught."""


class Network(nn.Module):
    """Tensors go by name. Inputs are `image.CAMERA`, [batch, 3, rows, columns] RGB in 0 to 255,
    and `speed`, [batch, 1, 1, 1] in m/s. `meteor2.spec.heads` describes the outputs.
    """

    def __init__(
        self, config: Config, layout: Layout, seed: int = 0, structure: Any = None
    ) -> None:
        super().__init__()
        self.config, self.layout, self.provenance = config, layout, Provenance()
        self.scenes_seen: frozenset[str] = frozenset()
        """Fingerprints of the scenes that it was trained on, to keep them out of its scores."""
        sheets, coarse = layout.sheets, config.coarse_channels
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.trunk = Trunk(config.trunk_depth)
            self.neck = parts.Neck(Trunk.channels, config)
            self.image_heads = parts.ImageHeads(config)
            self.light = parts.LightHead(config.neck_channels)
            self.encoder = nn.ModuleList(parts.GroundEncoder(config) for _ in sheets)
            self.ground_heads = nn.ModuleList(parts.GroundHeads(config) for _ in sheets)
            self.planner = parts.Planner([parts.halved(sheet.shape) for sheet in sheets], coarse)
            self.lift = lift_class(config.lift)(layout, config.lift_channels, structure)
            self.fusion = nn.ModuleDict(
                {
                    name.replace(".", "_"): parts.Fusion(INPUTS[kind_of(name)], config)
                    for name in extra_shapes(replace(layout, inputs=config.extra_inputs))
                }
            )
        self._front = layout.rig.front.name
        self.eval()

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        images = {tensor_name(IMAGE, v.name): (1, 3, v.rows, v.columns) for v in self.layout.views}
        extras = {name: (1, c, r, w) for name, (r, w, c) in extra_shapes(self.layout).items()}
        return {**images, SPEED: (1, 1, 1, 1), **extras}

    def keep(self, tasks: Sequence[str] | None = None, inputs: Sequence[str] | None = None) -> None:
        """Only these of its tasks, and of its optional inputs. None keeps all."""
        for kind, names, known, own in (
            ("task", tasks, ALL_TASKS, self.config.tasks),
            ("input", inputs, INPUTS, self.layout.inputs),
        ):
            for name in sorted({choose(kind, name, known) for name in names or ()} - {*own}):
                has = ", ".join(own) or "none"
                raise InputError(f"this network lacks the {kind} {name}; it has {has}")
        if tasks is not None:
            self.config = self.config.with_tasks(tasks, "--heads")
        if inputs is not None:
            chosen = {choose("input", name, INPUTS) for name in inputs}
            self.layout = replace(self.layout, inputs=tuple(n for n in INPUTS if n in chosen))

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        named = self.tensors(inputs)
        return {name: value for name, value in named.items() if is_output(name, self.config.tasks)}

    def tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Every head, and the features on either side of the lift."""
        named: dict[str, Tensor] = {}
        cameras = [view.name for view in self.layout.views]
        for group in self._groups():
            images = [inputs[tensor_name(IMAGE, camera)] for camera in group]
            features = self.neck(self.trunk(torch.cat(images) if images[1:] else images[0]))
            found = self.image_heads(features)
            for kind, value in found.items():
                named |= {tensor_name(kind, c): x for c, x in _shared_out(value, group).items()}
            if self._front in group:
                named |= self.light(_shared_out(features, group)[self._front])

        context, depth = ([named[tensor_name(k, c)] for c in cameras] for k in (CONTEXT, "depth"))
        summaries = []
        stages = self.layout.sheets, self.lift(context, depth), self.encoder, self.ground_heads
        for sheet, lifted, encoder, heads in zip(*stages, strict=True):
            fine, coarse = encoder(self._fused(lifted, inputs, sheet.name))
            named |= _placed(heads(fine) | {BEV: lifted}, sheet.name)
            summaries.append(coarse)
        return named | self.planner(summaries, self._fused(named[SCENE], inputs, ""), inputs[SPEED])

    def _fused(self, x: Tensor, inputs: Mapping[str, Tensor], place: str) -> Tensor:
        for name in (name for name in extra_shapes(self.layout) if name.partition(".")[2] == place):
            x = self.fusion[name.replace(".", "_")](x, inputs[name])
        return x

    def _groups(self) -> list[list[str]]:
        """In training, cameras of one size go through as one batch, to share its statistics."""
        groups = defaultdict(list)
        for view in self.layout.views:
            groups[view.rows if self.training else view.name].append(view.name)
        return list(groups.values())


def layout_for(config: Config, rig: Rig) -> Layout:
    views = views_of(rig, config.input_size, config.crop)
    rings = {ring.name: ring.grid for ring in config.rings}
    sheets = lift_class(config.lift).sheets(views, rings, config.input_size[0])
    box_parts = LANE_SUBDIVISION if config.detail else 1
    return Layout(views, sheets, config.area.grid, config.extra_inputs, box_parts)


def build_network(
    rig: str | Path | Rig | None = None,
    *,
    preset: str | Path | None = None,
    lift: str | None = None,
    input_size: str | tuple[int, int] | None = None,
    trunk: str | Path | None = None,
    seed: int = 0,
) -> Network:
    """A seeded, untrained network. `trunk` is `imagenet` or a ResNet's safetensors file."""
    rig = load_rig(rig or default_rig(preset))
    config = load_config(rig, preset, lift, input_size)
    network = Network(config, layout_for(config, rig), seed)
    if trunk:
        network.provenance = replace(network.provenance, trunk=network.trunk.load_pretrained(trunk))
    return network


def _shared_out(batch: Tensor, cameras: list[str]) -> dict[str, Tensor]:
    return dict(zip(cameras, batch.chunk(len(cameras)) if cameras[1:] else [batch], strict=True))


def _placed(tensors: dict[str, Tensor], place: str) -> dict[str, Tensor]:
    return {tensor_name(kind, place): value for kind, value in tensors.items()}
