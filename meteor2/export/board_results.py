"""`meteor2 bench --import`: add what `run.py report` measured on a board to the bundle's report."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt

from meteor2.data.toml_file import validate
from meteor2.export.report import write_report
from meteor2.runtime.atomic import locked
from meteor2.spec.documents import read_json, reading
from meteor2.spec.errors import InputError
from meteor2.spec.manifest import Manifest


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class _Times(_Part):
    median: NonNegativeFloat
    p95: NonNegativeFloat
    p99: NonNegativeFloat


class _Latency(_Part):
    machine: str = Field(min_length=1, max_length=200)
    backend: str
    threads: PositiveInt
    runs: PositiveInt
    preprocess_ms: _Times
    inference_ms: _Times
    decode_ms: _Times
    on_demand_ms: _Times
    total_ms: _Times


class _Verification(_Part):
    passed: bool
    problems: list[str]


class _Results(_Part):
    kind: Literal["board"]
    digest: str
    latency: _Latency
    verification: _Verification


def import_board_results(bundle: str | Path, results: str | Path) -> dict[str, Any]:
    """Returns the board's results. They replace earlier ones of that machine and thread count.

    They must be this bundle's. Which machine they come from is the file's own word.
    """
    folder = Path(bundle)
    manifest = Manifest.read(folder)
    with reading(results, "what `python run.py report` writes", "run that on the board again"):
        document = read_json(Path(results))
    board = validate(_Results, document, f"{results}: not what `run.py report` writes").model_dump()
    if board["digest"] != manifest.digest:
        raise InputError(f"{results}: was measured on another bundle than {folder}")
    board["verification"]["passed"] &= not board["verification"]["problems"]

    def setting(each: dict[str, Any]) -> tuple[str, int]:
        return each["latency"]["machine"], each["latency"]["threads"]

    with locked(folder):
        report = manifest.read_report(folder)
        others = [each for each in report["boards"] if setting(each) != setting(board)]
        write_report(folder, manifest, report | {"boards": [*others, board]})
    return board
