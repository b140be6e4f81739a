"""What follows the trunk: the neck, the ground encoder and the heads."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from meteor2.model.config import Config
from meteor2.model.layers import ConvNorm, Outputs, Residual, Upsample, linear
from meteor2.spec.heads import BOX_TASKS, CONTEXT, DEPTH_BINS_M, SCENE, heads_in
from meteor2.spec.inputs import Input

_SCENE_CHANNELS = 64
_PLAN_CHANNELS = 256
_LANE_CHANNELS, _DETAIL_CHANNELS = 16, 48
_FUSION_CHANNELS = 32


class Neck(nn.Module):
    """A top-down sum of the trunk's last three stages, at stride 8. `detail` adds the first."""

    def __init__(self, stage_channels: Sequence[int], config: Config) -> None:
        super().__init__()
        (first, *others), channels = stage_channels, config.neck_channels
        self.lateral = nn.ModuleList(ConvNorm(c, channels, 1, relu=False) for c in others)
        self.up = nn.ModuleList(Upsample(channels, channels) for _ in others[1:])
        self.detail = ConvNorm(first, channels, stride=2, relu=False) if config.detail else None
        self.mix = ConvNorm(channels, channels)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        *finer, x = [each(stage) for each, stage in zip(self.lateral, stages[1:], strict=True)]
        for up, skip in zip(self.up, reversed(finer), strict=True):
            x = up(x, skip) + skip
        return self.mix(self.detail(stages[0]) + x if self.detail else x)


class ImageHeads(nn.Module):
    """One camera's own outputs, and the features that the lift carries to the ground."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        cout, detail = config.lift_channels, config.detail
        self.context = ConvNorm(config.neck_channels, cout, 1, relu=not detail)
        self.outputs = Outputs(heads_in("image"), config.neck_channels)
        self.ranges = ConvNorm(len(DEPTH_BINS_M), cout, 1, relu=False) if detail else None
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        outputs, context = self.outputs(x), self.context(x)
        if self.ranges:
            context = self.relu(context + self.ranges(outputs["depth"]))
        return outputs | {CONTEXT: context}


class LightHead(nn.Module):
    """Reads the front camera itself, since a light hangs above any cell that a lift samples."""

    def __init__(self, cin: int) -> None:
        super().__init__()
        self.reduce = nn.Sequential(
            ConvNorm(cin, _SCENE_CHANNELS // 2, stride=2),
            ConvNorm(_SCENE_CHANNELS // 2, _SCENE_CHANNELS, stride=2),
            ConvNorm(_SCENE_CHANNELS, _SCENE_CHANNELS, stride=2),
        )
        self.outputs = Outputs(heads_in("light"), _SCENE_CHANNELS)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        x = self.reduce(x)
        # A global maximum, in the small windows that every accelerator has.
        while max(x.shape[2:]) > 3:
            x = F.max_pool2d(x, 3, stride=2, padding=1)
        if max(x.shape[2:]) > 1:
            x = F.max_pool2d(x, (x.shape[2], x.shape[3]), stride=1)
        return self.outputs(x) | {SCENE: x}


class GroundEncoder(nn.Module):
    """One sheet: detail at its own cells, context at half the resolution. Returns both."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        fine, coarse = config.fine_channels, config.coarse_channels
        self.fine = nn.Sequential(ConvNorm(config.lift_channels, fine), Residual(fine, fine))
        dilated = (Residual(coarse, coarse, dilation=dilation) for dilation in (1, 2, 4))
        self.coarse = nn.Sequential(ConvNorm(fine, coarse, stride=2), *dilated)
        self.up = Upsample(coarse, fine)
        self.blend = Residual(fine, fine) if config.detail else nn.Identity()
        self.merge = ConvNorm(fine, coarse)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(x)
        coarse = self.coarse(fine)
        return self.merge(self.blend(self.up(coarse, fine) + fine)), coarse


class GroundHeads(nn.Module):
    """Lanes are on cells of half the sheet's size. With `detail`, so are boxes."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        cin, heads = config.coarse_channels, heads_in("ground", config.extra_heads)
        finer = tuple(head for head in heads if config.detail and head.task in BOX_TASKS)
        width = _DETAIL_CHANNELS if finer else _LANE_CHANNELS
        self.outputs = Outputs(tuple(head for head in heads if head not in finer), cin)
        self.up = Upsample(cin, width)
        self.lanes = Outputs(heads_in("lanes"), width, kernel=3)
        self.boxes = nn.Sequential(ConvNorm(width, width), Outputs(finer, width)) if finer else None

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        fine = F.relu(self.up(x))
        return self.lanes(fine) | (self.boxes(fine) if self.boxes else {}) | self.outputs(x)


class Planner(nn.Module):
    """Sums what every sheet, the light head and the speed have to say.

    Each sheet is strided down and read by one kernel of its whole size, which keeps where things
    are; an average would not. Speed joins by a sum, after a layer of its own, so that it shares no
    int8 scale with features.
    """

    def __init__(self, shapes: Sequence[tuple[int, int]], cin: int) -> None:
        super().__init__()
        gain = len(shapes) ** -0.5
        self.sheets = nn.ModuleList(_summary(shape, cin, gain) for shape in shapes)
        self.scene = linear(_SCENE_CHANNELS, _PLAN_CHANNELS, gain=0.2)
        self.speed = linear(1, _PLAN_CHANNELS, gain=0.03)
        self.mix = linear(_PLAN_CHANNELS, _PLAN_CHANNELS, gain=2**0.5)
        self.outputs = Outputs(heads_in("plan"), _PLAN_CHANNELS)

    def forward(self, sheets: Sequence[Tensor], scene: Tensor, speed: Tensor) -> dict[str, Tensor]:
        x = self.scene(scene)
        for summary, sheet in zip(self.sheets, sheets, strict=True):
            x = x + summary(sheet)
        return self.outputs(F.relu(self.mix(F.relu(x + self.speed(speed)))))


class Fusion(nn.Module):
    """Adds an optional input to features. With no bias and no norm, zeros add zeros, so an absent
    input is exactly no input."""

    def __init__(self, extra: Input, config: Config) -> None:
        super().__init__()
        kernel, cout = (3, config.lift_channels) if extra.on_sheets else (1, _SCENE_CHANNELS)
        self.first = nn.Conv2d(
            extra.channels, _FUSION_CHANNELS, kernel, padding=kernel // 2, bias=False
        )
        self.relu = nn.ReLU()
        self.second = nn.Conv2d(_FUSION_CHANNELS, cout, 1, bias=False)
        nn.init.normal_(self.first.weight, std=(2 / self.first.weight[0].numel()) ** 0.5)

    def forward(self, features: Tensor, extra: Tensor) -> Tensor:
        return features + self.second(self.relu(self.first(extra)))


def halved(shape: tuple[int, int]) -> tuple[int, int]:
    return -(-shape[0] // 2), -(-shape[1] // 2)


def _summary(shape: tuple[int, int], channels: int, gain: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    while max(shape) > 7:
        layers.append(ConvNorm(channels, channels, stride=2))
        shape = halved(shape)
    return nn.Sequential(*layers, linear(channels, _PLAN_CHANNELS, shape, gain))
