"""The yardstick's layers behind our tensor names, so that they train and score as ours do."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.yardstick import Yardstick
from meteor2.geometry.sheets import PolarSheet, ring_sheets
from meteor2.lifts.ipm import IpmLift
from meteor2.model import parts
from meteor2.model.network import Network
from meteor2.spec.heads import HEADS, IMAGE, SCENE, SPEED, tensor_name

_BIASES = {head.name: head.bias for head in HEADS}
_CAR_HEIGHT = 0.47  # The yardstick has no height. This is the log of 1.6 m.


class _Rival(Network):
    """It keeps the trunk, the views and the config of one of ours."""

    def __init__(self, ours: Network, seed: int, surround: bool) -> None:
        nn.Module.__init__(self)
        self.config, self.provenance, self.trunk = ours.config, ours.provenance, ours.trunk
        torch.manual_seed(seed)
        self.theirs = Yardstick(surround)
        del self.theirs.trunk
        for heads in (self.theirs.neck.heads, self.theirs.encoder.heads):
            for name in heads.keys() & _BIASES.keys():
                last = [each for each in heads[name].modules() if isinstance(each, nn.Conv2d)][-1]
                # As ours start.
                nn.init.normal_(last.weight, std=0.5 / last.weight[0].numel() ** 0.5)
                nn.init.constant_(last.get_parameter("bias"), _BIASES[name])

    def _in_images(self, heads: dict[str, Tensor], cameras: list[str]) -> dict[str, Tensor]:
        """Its image heads are at stride 4. Every other cell is one of ours."""
        return {
            tensor_name(kind, camera): each[:, :, ::2, ::2]
            for kind, batch in heads.items()
            for camera, each in zip(cameras, batch.chunk(len(cameras)), strict=True)
        }

    def _on_ground(self, heads: dict[str, Tensor]) -> dict[str, Tensor]:
        box, (forecast, logits) = heads["box"], heads["forecast"].split([36, 3], dim=1)
        heads = heads | {
            "box": torch.cat([box[:, :4], torch.full_like(box[:, :1], _CAR_HEIGHT), box[:, 4:]], 1),
            "forecast": forecast,
            "forecast_logits": logits,
            "lanes": F.interpolate(heads["lanes"], (2 * box.shape[2], 2 * box.shape[3])),
        }
        return {tensor_name(kind, self.layout.sheets[0].name): x for kind, x in heads.items()}


class YardstickNano(_Rival):
    """The whole yardstick Nano. The speed joins its planner as it joins ours."""

    def __init__(self, ours: Network, seed: int) -> None:
        super().__init__(ours, seed, surround=False)
        (view,) = ours.layout.views
        self.layout = replace(
            ours.layout, sheets=(PolarSheet(view.name, view, 0, (8, 4)),), box_parts=1
        )
        self.speed = ours.planner.speed

    def tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        camera, ground = self.layout.views[0].name, self.theirs.encoder
        heads = self.theirs.neck(self.trunk(inputs[tensor_name(IMAGE, camera)]))
        lifted = self.theirs.lift(torch.cat([heads.pop("context"), heads["depth"]], dim=1))
        outputs, coarse = ground.features(lifted)
        summary = ground.pooled(coarse)
        plan = ground.plan[1:](ground.plan[0](summary) + self.speed(inputs[SPEED]))
        planned = dict(
            zip(("plan", "plan_logits", "controls"), plan.split([36, 4, 2], 1), strict=True)
        )
        named = self._in_images(heads, [camera]) | self._on_ground(outputs)
        return named | planned | {"light": ground.light(summary)}


class WideSurround(_Rival):
    """Our `ipm` network with the yardstick's neck, its BEV encoder and one grid of 0.4 m."""

    def __init__(self, ours: Network, seed: int) -> None:
        super().__init__(ours, seed, surround=True)
        grid = replace(ours.layout.area, cell_m=0.4)
        self.layout = replace(ours.layout, sheets=ring_sheets({"whole": grid}))
        # A view of twice the size has our features where this neck has its own.
        sizes = "columns", "scaled_rows", "top", "rows"
        views = (
            replace(v, **{key: 2 * getattr(v, key) for key in sizes}) for v in ours.layout.views
        )
        self.lift = IpmLift(replace(self.layout, views=tuple(views)), 64)
        self.light = parts.LightHead(64)
        self.planner = parts.Planner([parts.halved(grid.shape)], 128)

    def tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        named, context, depth = (dict[str, Tensor]() for _ in range(3))
        for cameras in self._groups():
            images = torch.cat([inputs[tensor_name(IMAGE, camera)] for camera in cameras])
            heads = self.theirs.neck(self.trunk(images))
            context |= zip(cameras, heads.pop("context").chunk(len(cameras)), strict=True)
            depth |= zip(cameras, heads["depth"].chunk(len(cameras)), strict=True)
            named |= self._in_images(heads, cameras)
        names = self.layout.rig.names
        named |= self.light(context[names[self.layout.front]])
        (lifted,) = self.lift([context[name] for name in names], [depth[name] for name in names])
        outputs, coarse = self.theirs.encoder.features(lifted)
        return (
            named | self._on_ground(outputs) | self.planner([coarse], named[SCENE], inputs[SPEED])
        )
