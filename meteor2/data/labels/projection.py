"""Latitude and longitude to the metres of Autoware's map frame."""

from pathlib import Path

import numpy as np

from meteor2.data.calibration.documents import parse
from meteor2.data.calibration.parts import numbers
from meteor2.data.files import read_text
from meteor2.spec.errors import InputError, choose

PROJECTOR = "map_projector_info.yaml"
_RADIUS_M, _FLATTENING = 6378137.0, 1 / 298.257223563  # WGS 84
_UTM_SCALE = 0.9996
_PROJECTORS = ("MGRS", "LocalCartesianUTM", "LocalCartesian", "TransverseMercator", "Local")


def projected(degrees: np.ndarray, info: Path) -> np.ndarray:
    """[n, 2] latitude, longitude to x, y, by a `PROJECTOR` file; with none, as MGRS."""
    text = read_text(info) if info.exists() else "projector_type: MGRS"
    try:
        settings = next(iter(parse(text, info.suffix)), {})
        kind = choose("projector_type", str(settings.get("projector_type")), _PROJECTORS)
        if kind == "Local":
            raise InputError("the projector is Local, but some nodes lack local_x and local_y")
        if kind == "MGRS":
            # A map lies in one square of 100 km.
            utm_m = _mercator(degrees, _utm_meridian(*np.median(degrees, axis=0)), _UTM_SCALE)
            return utm_m - np.median(utm_m, axis=0) // 100_000 * 100_000
        origin = _origin(settings.get("map_origin"))
        if kind == "LocalCartesian":
            return _east_north(degrees, origin)
        meridian, scale = _utm_meridian(*origin), _UTM_SCALE
        if kind == "TransverseMercator":
            meridian = origin[1]
            (scale,) = numbers(settings.get("scale_factor", scale), "scale_factor", 1)
            if not 0.9 < scale < 1.1:
                raise InputError(f"scale_factor is {scale:g}, and should be close to 1")
        return _mercator(degrees, meridian, scale) - _mercator(origin, meridian, scale)
    except InputError as error:
        raise InputError(f"{info}: {error}") from error


def on_earth(degrees: np.ndarray) -> bool:
    return bool(((np.abs(degrees[..., 0]) < 90) & (np.abs(degrees[..., 1]) <= 180)).all())


def _origin(table: object) -> np.ndarray:
    given = table if isinstance(table, dict) else {}
    keys = ("latitude", "longitude")
    origin = np.concatenate([numbers(given.get(key), f"map_origin: {key}", 1) for key in keys])
    if not on_earth(origin):
        raise InputError("map_origin is not on Earth; are latitude and longitude swapped?")
    return origin


def _utm_meridian(latitude: float, longitude: float) -> float:
    """The zones are wider in the south-west of Norway and on Svalbard."""
    if 56 <= latitude < 64 and 3 <= longitude < 6:
        return 9
    if latitude >= 72 and 0 <= longitude < 42:
        return (longitude + 3) // 12 * 12 + 3
    return longitude // 6 * 6 + 3


def _east_north(degrees: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """On the plane that touches the ellipsoid at the origin."""
    north, east = np.radians(np.vstack([origin, degrees]) - (0, origin[1])).T
    squared = _FLATTENING * (2 - _FLATTENING)
    radius_m = _RADIUS_M / np.sqrt(1 - squared * np.sin(north) ** 2)
    outward_m, upward_m = radius_m * np.cos(north), radius_m * (1 - squared) * np.sin(north)
    north_m = upward_m * np.cos(north[0]) - outward_m * np.cos(east) * np.sin(north[0])
    return np.stack([outward_m * np.sin(east), north_m - north_m[0]], axis=-1)[1:]


def _mercator(degrees: np.ndarray, meridian: float, scale: float) -> np.ndarray:
    """Transverse Mercator by Krüger's series to third order, good to a millimetre.

    It leaves out UTM's false easting and northing, which are whole squares.
    """
    n = _FLATTENING / (2 - _FLATTENING)
    eccentricity = 2 * np.sqrt(n) / (1 + n)
    sine, east = np.sin(np.radians(degrees[..., 0])), np.radians(degrees[..., 1] - meridian)
    t = np.sinh(np.arctanh(sine) - eccentricity * np.arctanh(eccentricity * sine))
    z = np.arctan2(t, np.cos(east)) + 1j * np.arctanh(np.sin(east) / np.hypot(1, t))
    terms = (n / 2 - 2 * n**2 / 3 + 5 * n**3 / 16, 13 * n**2 / 48 - 3 * n**3 / 5, 61 * n**3 / 240)
    z = z + sum(term * np.sin(2 * order * z) for order, term in enumerate(terms, 1))
    z *= scale * _RADIUS_M / (1 + n) * (1 + n**2 / 4 + n**4 / 64)
    return np.stack([z.imag, z.real], axis=-1)
