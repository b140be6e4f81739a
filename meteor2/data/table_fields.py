"""What the fields of nuScenes' and t4dataset's tables may hold.

Only those that we read are listed. One that is absent is an error where it is needed.
"""

from functools import cache
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    create_model,
)

_CONFIG = ConfigDict(allow_inf_nan=False)

# UTM's northings reach 1e7 m.
_Number = Annotated[float, Field(strict=True, ge=-1e8, le=1e8)]
_Vector = tuple[_Number, _Number, _Number]
_Four = tuple[_Number, _Number, _Number, _Number]
_Side = Annotated[float, Field(strict=True, gt=0, le=1000)]
_Pixels = Annotated[StrictInt, Field(ge=0, le=1 << 20)]
# Today's date in nanoseconds is past this.
_Microseconds = Annotated[float, Field(strict=True, ge=0, le=1e16)]
_Text = Annotated[str, Field(strict=True, max_length=1024)]
_File = Annotated[_Text, Field(pattern=r"^[^\x00-\x1f]*$")]
# nuScenes' devkit gives NaN for a lone box.
_Speed = Annotated[StrictFloat, Field(allow_inf_nan=True)]


class _Mask(BaseModel):
    size: tuple[_Pixels, _Pixels] = (0, 0)
    counts: str | None = None


class _Indicators(BaseModel):
    left: str | None = None
    right: str | None = None


_POSE = {"translation": _Vector, "rotation": _Four}
_DRAWN = {"sample_data_token": _Text, "category_token": _Text, "mask": _Mask | None}
_FIELDS: dict[str, dict[str, Any]] = {
    "attribute": {"name": _Text},
    "calibrated_sensor": _POSE | {
        "sensor_token": _Text, "camera_intrinsic": list[_Vector] | None,
        "camera_distortion": list[_Number] | None,
    },
    "category": {"name": _Text},
    "ego_pose": _POSE | {"timestamp": _Microseconds},
    "instance": {"category_token": _Text, "instance_name": _Text | None},
    "log": {"vehicle": _Text | None},
    "map": {"log_tokens": list[_Text], "filename": _File | None},
    "object_ann": _DRAWN | {"instance_token": _Text | None, "bbox": _Four},
    "sample": {"timestamp": _Microseconds, "scene_token": _Text, "next": _Text | None},
    "sample_annotation": _POSE | {
        "sample_token": _Text, "instance_token": _Text, "size": tuple[_Side, _Side, _Side],
        "velocity": list[_Speed] | None, "attribute_tokens": list[_Text] | None,
        "visibility_token": _Text | None,
    },
    "sample_data": {
        "sample_token": _Text | None, "ego_pose_token": _Text, "calibrated_sensor_token": _Text,
        "filename": _File, "info_filename": _File | None, "timestamp": _Microseconds,
        "width": _Pixels | None, "height": _Pixels | None, "is_key_frame": StrictBool,
        "is_valid": StrictBool,
    },
    "scene": {"name": _Text | None, "log_token": _Text | None},
    "sensor": {"channel": _Text, "modality": _Text},
    "surface_ann": _DRAWN,
    "traffic_light": {"instance_token": _Text},
    "vehicle_state": {"timestamp": _Microseconds, "indicators": _Indicators | None},
    "visibility": {"level": _Text},
}  # fmt: skip


@cache
def record_of(table: str) -> type[BaseModel]:
    kinds = {"token": _Text} | _FIELDS[table]
    fields: dict[str, Any] = {name: (kind, None) for name, kind in kinds.items()}
    return create_model(table, __config__=_CONFIG, **fields)
