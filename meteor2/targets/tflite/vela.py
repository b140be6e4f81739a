"""Run Arm's Vela on a .tflite file, and read back what it wrote."""

import contextlib
import csv
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ai_edge_litert import schema_py_generated as schema
from ethosu.vela import vela
from ethosu.vela.errors import VelaError

from meteor2.runtime.native_output import native_output_to

_NPU_OPERATOR = b"ethos-u"
_CODES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


class Refused(Exception):
    """Vela wrote no file. These are its words."""


@dataclass(frozen=True)
class Result:
    file: bytes
    partitions: int
    on_cpu: dict[str, str]
    """By the name of its first output, each operator that is left to the CPU, with the reason."""
    inputs: list[str]
    outputs: list[str]
    """In the file's order, which is all that TensorFlow Lite Micro knows of them."""
    memory: dict[str, int]
    """The bytes of the NPU operator's `read_only`, `scratch` and `scratch_fast` tensors."""
    summary: dict[str, str]
    """Vela's own figures, by the columns of its CSV file."""


def run_vela(data: bytes, arguments: Sequence[str]) -> Result:
    """Placement comes from the output file, since Vela's summary calls a Gather a CPU operator."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as log:
        folder = Path(name)
        (folder / "graph.tflite").write_bytes(data)
        try:
            with _printing_to(log):
                vela.main([str(folder / "graph.tflite"), "--output-dir", name, *arguments])
        except (RuntimeError, VelaError) as error:
            raise Refused(" ".join(str(error).split())) from error
        log.seek(0)
        printed, file = log.read().decode(errors="replace"), folder / "graph_vela.tflite"
        with next(folder.glob("graph_summary_*.csv")).open(encoding="utf-8") as table:
            return _read(file.read_bytes(), printed, next(csv.DictReader(table)))


def _read(file: bytes, printed: str, summary: dict[str, str]) -> Result:
    model = schema.Model.GetRootAs(file)
    graph, signature = model.Subgraphs(0), model.SignatureDefs(0)
    partitions, on_cpu, memory = 0, {}, {}
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        code = model.OperatorCodes(operator.OpcodeIndex())
        if code.CustomCode() == _NPU_OPERATOR:
            partitions += 1
            regions = (graph.Tensors(operator.Inputs(number)) for number in (1, 2, 3))
            memory = {tensor.Name().decode(): tensor.Shape(0) for tensor in regions}
            continue
        name = graph.Tensors(operator.Outputs(0)).Name().decode()
        said = re.search(
            rf"ofm: '{re.escape(name)}'\nReason: ((?:(?!Warning).+\n){{1,2}})", printed
        )
        words = (
            "; ".join(line.strip() for line in said[1].splitlines()) if said else "no reason given"
        )
        on_cpu[name] = f"TFLite's {_CODES[code.BuiltinCode()]}: {words}"

    def ends(entry: Any, tensors: Any) -> list[str]:
        names = {
            each.TensorIndex(): each.Name().decode() for each in map(entry, range(len(tensors)))
        }
        return [names[index] for index in tensors]

    inputs = ends(signature.Inputs, graph.InputsAsNumpy())
    outputs = ends(signature.Outputs, graph.OutputsAsNumpy())
    return Result(file, partitions, on_cpu, inputs, outputs, memory, summary)


@contextlib.contextmanager
def _printing_to(log: IO[bytes]) -> Iterator[None]:
    """Its C++ core gives its reasons only on standard output."""
    with (
        native_output_to(log.fileno()),
        open(1, "w", encoding="utf-8", closefd=False) as out,
        contextlib.redirect_stdout(out),
    ):
        yield
