"""The `calibrated_sensor` and `sensor` tables of nuScenes and t4dataset."""

from collections import Counter, defaultdict
from pathlib import Path

from meteor2.data.calibration.options import Options, given
from meteor2.data.calibration.parts import Intrinsics, Link, Parts
from meteor2.data.files import MIB
from meteor2.data.nuscenes import camera_from_row
from meteor2.data.tables import Row, by_token, read_table, table_errors
from meteor2.spec.errors import InputError, unknown

NAME = "nuScenes tables"

# An import should not wait for the 1.3 GB of all nuScenes' sample_data.json.
_MAX_BYTES = 128 * MIB

# One calibration of one vehicle: each camera's `calibrated_sensor` token, and its image size.
_Vehicle = dict[str, tuple[str, tuple[int, int] | None]]


def read(tables: Path, options: Options) -> Parts:
    with table_errors(tables):
        sensors = by_token(read_table(tables, "sensor", _MAX_BYTES))
        rows = {
            row["token"]: row | {"channel": sensor["channel"]}
            for row in read_table(tables, "calibrated_sensor", _MAX_BYTES)
            for sensor in [sensors[row["sensor_token"]]]
            if row.get("camera_intrinsic") or sensor.get("modality", "").lower() == "camera"
        }
        if not rows:
            raise InputError(f"{tables}: the tables calibrate no camera")
        names = {row["sensor_token"]: row["channel"] for row in rows.values()}.values()
        [(name, count)] = Counter(names).most_common(1)
        if count > 1:
            raise InputError(f"{tables}: two cameras are named '{name}' in sensor.json")
        vehicles = _by_sample(tables, rows) or _by_order(tables, rows)
        vehicle = _chosen(tables, vehicles, rows, options)
        parts = Parts(mounted=list(vehicle))
        for name, (token, size) in vehicle.items():
            if options.keeps(options.renamed(name)):
                parts.add(_camera(tables / "calibrated_sensor.json", rows[token], size, options))
        return parts


def _camera(path: Path, row: Row, size: tuple[int, int] | None, options: Options) -> Parts:
    name = row["channel"]
    try:
        camera = camera_from_row(name, row, *(size or _stated_size(name, options) or (0, 0)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    # The tables name no lens model, and four coefficients fit two.
    lens = None if len(camera.distortion) == 4 else camera.lens
    focus = camera.fx, camera.fy, camera.cx, camera.cy
    return Parts(
        [Intrinsics(name, path, focus, size, lens, camera.distortion)],
        [Link("base_link", name, camera.ego_from_camera, path)],
    )


def _stated_size(name: str, options: Options) -> tuple[int, int] | None:
    return given(options.image_size, options.renamed(name))


def _by_sample(tables: Path, rows: dict[str, Row]) -> list[_Vehicle]:
    """The calibrations that took pictures together. A sample that lacks a camera adds none."""
    path = tables / "sample_data.json"
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        return []
    samples: dict[str, _Vehicle] = defaultdict(dict)
    for shot in read_table(tables, "sample_data"):
        token = shot["calibrated_sensor_token"]
        if token in rows and shot["is_key_frame"]:
            size = shot.get("width") or 0, shot.get("height") or 0
            samples[shot["sample_token"]][rows[token]["channel"]] = (
                token,
                size if all(size) else None,
            )
    order = {token: number for number, token in enumerate(rows)}
    distinct = dict.fromkeys(frozenset(sample.items()) for sample in samples.values())
    whole = [each for each in distinct if not any(each < other for other in distinct)]
    return [dict(sorted(each, key=lambda item: order[item[1][0]])) for each in whole]


def _by_order(tables: Path, rows: dict[str, Row]) -> list[_Vehicle]:
    """The table lists one vehicle's sensors after another's."""
    vehicles: list[_Vehicle] = [{}]
    for token, row in rows.items():
        if row["channel"] in vehicles[-1]:
            vehicles.append({})
        vehicles[-1][row["channel"]] = token, None
    for vehicle in vehicles:
        if odd := sorted(vehicle.keys() ^ vehicles[0].keys()):
            raise InputError(
                f"{tables}: cannot tell which records of camera '{odd[0]}' go with which vehicle; "
                "put sample_data.json beside the tables"
            )
    return vehicles


def _chosen(
    tables: Path, vehicles: list[_Vehicle], rows: dict[str, Row], options: Options
) -> _Vehicle:
    """Scenes repeat their vehicle's calibration under new tokens, so count equal ones once."""
    keys = ("translation", "rotation", "camera_intrinsic", "camera_distortion")
    groups = defaultdict(list)
    for vehicle in vehicles:
        values = {n: (size, [rows[t].get(key) for key in keys]) for n, (t, size) in vehicle.items()}
        groups[str(sorted(values.items()))].append(vehicle)
    found = list(groups.values())
    listed = "; ".join(
        f"{number}: {name} {token[:6]}"
        for number, group in enumerate(found[:8], 1)
        for name, (token, _) in list(group[0].items())[:1]
    ) + ("; ..." if len(found) > 8 else "")
    if (wanted := options.vehicle) is not None:
        if wanted in map(str, range(1, len(found) + 1)):
            found = [found[int(wanted) - 1]]
        else:
            prefix = wanted.lower() if len(wanted) >= 4 else "\n"
            found = [
                g for g in found if any(t.startswith(prefix) for v in g for t, _ in v.values())
            ]
        if len(found) != 1:
            raise InputError(f"--vehicle {wanted} names no one calibration in {tables} ({listed})")
    vehicle = found[0][0]
    for name in options.cameras:
        if name.lower() not in (options.renamed(each).lower() for each in vehicle):
            raise unknown("camera", name, map(options.renamed, vehicle))
    needs = []
    if len(found) > 1:
        needs.append(f"they hold {len(found)} calibrations ({listed}): give --vehicle NUMBER|TOKEN")
    kept = (name for name in vehicle if options.keeps(options.renamed(name)))
    if any(not vehicle[name][1] and not _stated_size(name, options) for name in kept):
        needs.append("they have no image size: give --image-size WIDTHxHEIGHT")
    if needs:
        raise InputError(f"{tables}: the tables are not enough: {'; '.join(needs)}")
    return vehicle
