"""From the network's tensors to metres, classes and probabilities."""

from collections.abc import Iterator, Mapping

import numpy as np

from meteor2.geometry.layout import Layout
from meteor2.geometry.view import View
from meteor2.runtime.box_decode import MIN_SCORE, GroundBoxes, Tensors, image_boxes
from meteor2.runtime.lane_map import LaneMap, Lanes
from meteor2.runtime.logits import best_plane, planes_of, sigmoid, softmax
from meteor2.runtime.occupancy import Surroundings
from meteor2.runtime.perception import CameraOutputs, Perception, Plan, Raster
from meteor2.runtime.tensors import Tensor
from meteor2.spec import classes, heads
from meteor2.spec.errors import CheckFailed, choose
from meteor2.spec.grid import Grid
from meteor2.spec.heads import MODES, TIMES_S, kind_of, tensor_name

_RISK_CELL_M, RISK_REACH_M = 0.4, 25.6
# Poses jitter at a standstill, so a slightly negative speed is not reversing.
_STANDSTILL_MPS = -0.5
_PARABOLA = np.vander(TIMES_S, 3) @ np.linalg.pinv(np.vander(TIMES_S, 3))


def usable_speed(speed_mps: float | None) -> float | None:
    """The speed to feed, or None if it is missing, backwards or past the input's range."""
    if speed_mps is None or not _STANDSTILL_MPS <= speed_mps <= heads.MAX_SPEED_MPS:
        return None
    return max(speed_mps, 0.0)


class Decoder:
    def __init__(self, layout: Layout, min_score: float = MIN_SCORE) -> None:
        self.layout, self._sees_ahead = layout, layout.rig.front.looks_forward
        self._min_score = min_score
        behind_m = RISK_REACH_M if layout.area.behind_m else 0.0
        self._risk_grid = Grid(_RISK_CELL_M, RISK_REACH_M, behind_m, RISK_REACH_M)
        self._risk_map = layout.cell_map(self._risk_grid)
        self._lane_map, self._boxes = LaneMap(layout), GroundBoxes(layout)
        self._around = Surroundings(layout)

    def __call__(
        self, tensors: Tensors, speed_mps: float | None, command: str | None = None
    ) -> Perception:
        for name, tensor in tensors.items():
            if tensor.stored.dtype.kind == "f" and not np.isfinite(tensor.stored).all():
                raise CheckFailed(f"the output {name} holds a NaN or an infinity")
        tasks = {kind_of(name) for name in tensors}
        light = softmax(tensors["light"].real().ravel()) if "light" in tasks else None
        light = light if self._sees_ahead else None
        speed_mps = usable_speed(speed_mps) if self._sees_ahead and "plan" in tasks else None
        return Perception(
            boxes=self._boxes(tensors, self._min_score) if "heat" in tasks else None,
            lanes=self._lanes(tensors) if "lanes" in tasks else None,
            risk=self._risk(tensors) if "risk" in tasks else None,
            light=None if light is None else classes.LIGHTS[light.argmax()],
            light_score=0.0 if light is None else float(light.max()),
            plan=None if speed_mps is None else _plan(tensors, speed_mps, command),
            cameras=_Cameras(tensors, self.layout.views, self._min_score),
            occupancy=self._around.occupancy(tensors) if "occupancy" in tasks else None,
            flow=self._around.flow(tensors) if "flow" in tasks else None,
            obstacles=self._around.obstacles(tensors, self._min_score)
            if "obstacle_heat" in tasks
            else None,
        )

    def _lanes(self, tensors: Tensors) -> Raster:
        return Lanes(self._lane_map, [each.stored for each in self._on_sheets(tensors, "lanes")])

    def _risk(self, tensors: Tensors) -> Raster:
        cells = [sigmoid(each.real()).ravel() for each in self._on_sheets(tensors, "risk")]
        unseen = np.full(1, np.nan, np.float32)
        return Raster(self._risk_grid, np.concatenate([*cells, unseen]).take(self._risk_map))

    def _on_sheets(self, tensors: Tensors, head: str) -> list[Tensor]:
        return [tensors[tensor_name(head, sheet.name)] for sheet in self.layout.sheets]


class _Cameras(Mapping[str, CameraOutputs]):
    """Driving needs none of these, so each is decoded when it is first read."""

    def __init__(self, tensors: Tensors, views: tuple[View, ...], min_score: float) -> None:
        self._tensors, self._min_score = tensors, min_score
        self._views = {view.name: view for view in views}
        self._decoded: dict[str, CameraOutputs] = {}

    def __getitem__(self, name: str) -> CameraOutputs:
        if name not in self._decoded:
            self._decoded[name] = self._decode(self._tensors, self._views[name])
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (dict(self),)

    def _decode(self, tensors: Tensors, view: View) -> CameraOutputs:
        depth, segmentation, heat = (
            tensors.get(tensor_name(head, view.name))
            for head in ("depth", "segmentation", "image_heat")
        )
        return CameraOutputs(
            range_m=heads.DEPTH_BINS_M.astype(np.float32).take(_argmax(depth)) if depth else None,
            classes=_argmax(segmentation) if segmentation else None,
            boxes=image_boxes(tensors, view, self._min_score) if heat else None,
        )


def _unrounded(plan: Tensor) -> np.ndarray:
    """[modes, times, 2]. Rounding to int8 kinks a path, and a controller follows the kinks. So
    each value moves towards the parabola through its six, by no more than rounding moved it."""
    values = plan.real().reshape(MODES, len(TIMES_S), 2)
    most = 0.0 if plan.stored.dtype.kind == "f" else plan.scale / 2
    return values + (_PARABOLA @ values - values).clip(-most, most)


def _plan(tensors: Tensors, speed_mps: float, command: str | None) -> Plan:
    acceleration = _unrounded(tensors["plan"])
    time_s = TIMES_S[:, None]
    paths_m = time_s * (speed_mps, 0.0) + acceleration * time_s**2 / 2
    logits = tensors["plan_logits"].real().ravel()
    scores = softmax(logits[:MODES])
    commands = classes.COMMANDS
    mode = commands.index(choose("command", command, commands)) if command else int(scores.argmax())
    steering, acceleration_mps2 = tensors["controls"].real().ravel().tolist()
    brake = float(sigmoid(logits[MODES]))
    return Plan(paths_m, scores, mode, steering * heads.STEERING_UNIT_RAD, acceleration_mps2, brake)


def _argmax(tensor: Tensor) -> np.ndarray:
    return best_plane(planes_of(tensor.stored))
