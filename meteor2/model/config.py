"""The network's one frozen config, and the presets that fill it."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, ValidationInfo, field_validator, model_validator

from meteor2.data.toml_file import Table, locate, read_extending, read_numbered, validate
from meteor2.geometry.rig import Rig
from meteor2.lifts import lift_names
from meteor2.spec.errors import InputError, choose
from meteor2.spec.grid import Grid
from meteor2.spec.heads import ALL_TASKS, EXTRA_TASKS, TASKS
from meteor2.spec.inputs import INPUTS

PRESETS = "meteor2._lifts"
PRESET_FORMAT = 1
DEFAULT_LIFT = "polar"
MIN_SIDE = 64
MAX_REACH_M = 500
MAX_RING_CELLS = 500_000

_NAMES = {
    "tasks": ("task", ALL_TASKS),
    "extra_heads": ("extra head", EXTRA_TASKS),
    "extra_inputs": ("extra input", tuple(INPUTS)),
}

Side = Annotated[int, Field(ge=MIN_SIDE, le=4096)]
Reach = Annotated[float, Field(strict=True, ge=1, le=MAX_REACH_M)]
Width = Annotated[int, Field(ge=8, le=512)]


class GridTable(Table):
    cell_m: Annotated[float, Field(strict=True, ge=0.05, le=10)]
    ahead_m: Reach
    behind_m: Annotated[float, Field(strict=True, ge=0, le=MAX_REACH_M)]
    side_m: Reach

    @property
    def grid(self) -> Grid:
        return Grid(self.cell_m, self.ahead_m, self.behind_m, self.side_m)


class Ring(GridTable):
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9]{0,15}$")]


class Config(Table):
    lift: Annotated[str, Field(pattern=r"^[\w -]+$")]
    input_size: tuple[Side, Side]
    """Rows and columns of each camera's frame, before the crop."""
    crop: StrictBool = True
    neck_channels: Width = 64
    lift_channels: Width = 32
    fine_channels: Width = 32
    coarse_channels: Width = 64
    detail: StrictBool = False
    """Reads stride 4, lifts the depth too, and finds boxes on cells of half the size."""
    area: GridTable
    """The grid on which lanes are reported."""
    rings: Annotated[tuple[Ring, ...], Field(max_length=4)] = ()
    """A Cartesian lift's grids, finest first."""
    trunk_depth: Literal[18, 34] = 18
    extra_heads: tuple[str, ...] = ()
    extra_inputs: tuple[str, ...] = ()
    tasks: Annotated[tuple[str, ...], Field(min_length=1)] = TASKS
    """Those whose heads are outputs. Training keeps the ones that it had labels for."""

    @field_validator("tasks", "extra_heads", "extra_inputs")
    @classmethod
    def _names_exist(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        kind, known = _NAMES[str(info.field_name)]
        try:
            chosen = {choose(kind, name, known) for name in names}
        except InputError as error:
            raise ValueError(str(error)) from error
        return tuple(name for name in known if name in chosen)

    @model_validator(mode="after")
    def _tasks_fit(self) -> Self:
        if {"stationary", "forecast"} & {*self.tasks} and "boxes" not in self.tasks:
            raise ValueError("stationary and forecast describe boxes, so they need that task")
        for task in sorted({*self.tasks} - {*TASKS, *self.extra_heads}):
            raise ValueError(f"{task} is not among the network's extra_heads")
        return self

    def with_tasks(self, tasks: Sequence[str], source: str) -> "Config":
        return validate(Config, self.model_dump() | {"tasks": tasks}, source)

    @model_validator(mode="after")
    def _grids_fit(self) -> Self:
        try:
            grids = [table.grid for table in (self.area, *self.rings)][1:]
        except InputError as error:
            raise ValueError(str(error)) from error
        if any(grid.shape[0] * grid.shape[1] > MAX_RING_CELLS for grid in grids):
            raise ValueError(f"a ring has more than {MAX_RING_CELLS} cells")
        if len({ring.name for ring in self.rings}) < len(self.rings):
            raise ValueError("two rings have one name")
        if [grid.cell_m for grid in grids] != sorted({grid.cell_m for grid in grids}):
            raise ValueError("each ring must be coarser than the one before")
        sides = ("ahead_m", "behind_m", "side_m")
        if grids and any(getattr(self.area, s) > max(getattr(g, s) for g in grids) for s in sides):
            raise ValueError("the area reaches past the rings")
        return self


def load_config(
    rig: Rig,
    preset: str | Path | None = None,
    lift: str | None = None,
    input_size: str | tuple[int, int] | None = None,
) -> Config:
    """A preset's keys, overlaid with its `[front]` or `[surround]` table, whichever the rig is."""
    lift = lift and choose("lift", lift, lift_names())
    path = locate("preset", preset or lift or DEFAULT_LIFT, PRESETS)
    data = read_extending(path, "preset", PRESETS, partial(_read_preset, surround=rig.is_surround))
    data.pop("rig", None)
    if input_size:
        data["input_size"] = parse_size(input_size) if isinstance(input_size, str) else input_size
    config = validate(Config, data, path if not input_size else f"{path.name} with --input-size")
    config = config.model_copy(update={"lift": choose("lift", config.lift, lift_names())})
    if "tasks" not in data:
        config = config.with_tasks(TASKS + config.extra_heads, path.name)
    if lift and lift != config.lift:
        raise InputError(f"{path.name} is a preset for the {config.lift} lift, not {lift}")
    rows, columns = config.input_size
    if rows > columns and all(camera.width > camera.height for camera in rig.cameras):
        raise InputError(f"the input size is rows x columns; did you mean {columns}x{rows}?")
    return config


def default_rig(preset: str | Path | None) -> str:
    """What the preset's `rig` key names: a rig preset, or a file beside the one with the key."""
    if preset is None:
        return "front"
    path = locate("preset", preset, PRESETS)
    read = partial(_read_preset, surround=False)
    return read_extending(path, "preset", PRESETS, read).get("rig", "front")


def extras_named(preset: str | Path) -> tuple[str, ...]:
    """The optional heads and inputs that a preset has for either kind of rig."""
    path, named = locate("preset", preset, PRESETS), set[str]()
    for surround in (False, True):
        data = read_extending(path, "preset", PRESETS, partial(_read_preset, surround=surround))
        for names in (data.get(key) for key in ("extra_heads", "extra_inputs")):
            named |= (
                {str(name).strip().lower() for name in names} if isinstance(names, list) else set()
            )
    return tuple(name for name in (*EXTRA_TASKS, *INPUTS) if name in named)


def _read_preset(path: Path, surround: bool) -> dict[str, Any]:
    data = read_numbered(path, PRESET_FORMAT)
    if not isinstance(rig := data.get("rig", ""), str):
        raise InputError(f"{path}: rig must be the name of a rig preset or of a .toml file")
    if re.search(r"\.toml(:|$)", rig, re.IGNORECASE):
        data["rig"] = str(path.parent / rig)
    overlays = {kind: data.pop(kind, {}) for kind in ("front", "surround")}
    for kind, overlay in overlays.items():
        if not isinstance(overlay, dict):
            raise InputError(f"{path}: {kind} must be a table")
        if strange := overlay.keys() - Config.model_fields.keys():
            raise InputError(f"{path}: {kind}.{min(strange)}: unknown key")
    return data | overlays["surround" if surround else "front"]


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)):
        raise InputError(f"'{text}' is not an input size; write rows x columns, as in 720x1280")
    return int(match[1]), int(match[2])
