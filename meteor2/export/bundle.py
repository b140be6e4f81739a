"""A bundle's folder: the files beside the artifact, and the manifest that seals it."""

import shutil
from collections.abc import Collection
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import meteor2
from meteor2.geometry.layout import Layout
from meteor2.spec.errors import InputError
from meteor2.spec.heads import LANE_SUBDIVISION, meaning_of
from meteor2.spec.manifest import CACHE, CELLS, MANIFEST, REPORTS, Artifact, Manifest, sha256

_RUNTIME_PACKAGES = ("spec", "geometry", "runtime")


def bundle_files(folder: Path) -> Collection[str]:
    """What an earlier export wrote into this folder: nothing, if it is no bundle."""
    try:
        return {*Manifest.read(folder).files, MANIFEST, CACHE, *REPORTS}
    except InputError:
        return ()


def with_meanings(artifact: Artifact) -> Artifact:
    inputs, outputs = (
        tuple(replace(info, meaning=meaning_of(info.name)) for info in infos)
        for infos in (artifact.inputs, artifact.outputs)
    )
    return replace(artifact, inputs=inputs, outputs=outputs)


def is_runner(name: str) -> bool:
    return name == "run.py" or name.startswith("meteor2/")


def write_runner(folder: Path) -> None:
    """`run.py`, and the part of this package that it needs."""
    source = Path(meteor2.__file__).parent
    for path in [
        source / "__init__.py",
        *(p for n in _RUNTIME_PACKAGES for p in (source / n).rglob("*.py")),
    ]:
        copy = folder / "meteor2" / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    (folder / "run.py").write_bytes((resources.files("meteor2._export") / "run.py").read_bytes())


def write_cells(folder: Path, layout: Layout) -> None:
    """Each cell's place on the ground, for a decoder in another language."""
    arrays: dict[str, Any] = {}
    for sheet, boxes in zip(layout.sheets, layout.for_boxes.sheets, strict=True):
        fields = vars(sheet.cells) | {"lane_xy_m": sheet.centres(LANE_SUBDIVISION)}
        fields |= {f"box_{key}": each for key, each in vars(boxes.cells).items()}
        arrays |= {f"{sheet.name}.{key}": each.astype(np.float32) for key, each in fields.items()}
    np.savez(folder / CELLS, **arrays)


def seal(folder: Path, manifest: Manifest) -> Manifest:
    """Hash every file and write the manifest. Until then the folder is no bundle."""
    shutil.rmtree(folder / CACHE, ignore_errors=True)
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): sha256(path) for path in paths}
    sealed = replace(manifest, files=files)
    sealed.write(folder)
    return sealed
