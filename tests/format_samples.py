"""Makes the samples in `tests/format1`: `python -m tests.format_samples`.

Once a format is released its samples never change; a new format gets a folder of its own. They hold
no weights: a checkpoint's tensors are made again from their names and shapes.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch

import meteor2
from meteor2.geometry.layout import Layout
from meteor2.model.weights_file import read_weights
from meteor2.runtime.extra_inputs import made_up_inputs
from meteor2.runtime.reference import MOST_VALUES
from meteor2.runtime.verification import sample

FOLDER = Path(__file__).with_name("format1")
SIZE = (64, 96)
PRESETS = {
    "polar": "",
    "lowrank": "",
    "ipm": 'extra_heads = ["occupancy", "obstacles"]\nextra_inputs = ["lidar", "route", "history"]',
}


def made_up(name, shape):
    """In -1 to 1, and the same to the bit on every machine and release of numpy."""
    generator = np.random.RandomState(zlib.crc32(name.encode()))
    return torch.from_numpy(generator.randint(-128, 128, shape, np.int8) / np.float32(128))


def weights(shapes):
    def each(name, shape):
        if not shape:
            return torch.tensor(0)
        values = made_up(name, shape)
        return (
            1 + values / 4 if len(shape) == 1 else values / 2 ** int(np.log2(values[0].numel()) / 2)
        )

    return {name: each(name, shape) for name, shape in shapes.items()}


def glimpse(network):
    """A few values of each output."""
    inputs = {name: made_up(name, shape) + 1 for name, shape in network.input_shapes.items()}
    with torch.no_grad():
        outputs = network({n: v * 127 if n.startswith("image") else v for n, v in inputs.items()})
    return {
        name: values.flatten()[:: values.numel() // 5 + 1].tolist()
        for name, values in outputs.items()
    }


def arrays_in(bundle):
    found = {}
    for path in sorted(bundle.glob("*.npz")):
        with np.load(path) as file:
            found[path.name] = {name: file[name].dtype.str[:2] for name in file}
    return found


def conventions():
    """Which values `reference.npz` holds, and the optional inputs that go with them."""
    header = json.loads(json.loads((FOLDER / "ipm.json").read_bytes())["metadata"]["meteor2"])
    inputs = made_up_inputs(Layout.from_dict(header["layout"]), 2)
    return {"sampled": sample(np.arange(10_000), MOST_VALUES)[::512].tolist()} | {
        name: [round(float(tensor.real().sum()), 1)] for name, tensor in inputs.items()
    }


def _write(name, document):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _checkpoint(lift, work):
    (work / "preset.toml").write_text(f'extends = "{lift}"\n{PRESETS[lift]}')
    network = meteor2.build_network(preset=work / "preset.toml", input_size=SIZE)
    shapes = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    network.load_state_dict(weights(shapes))
    meteor2.save_checkpoint(network, work / "net", trained_on="the simulator")
    metadata = read_weights(work / "net")[1]
    _write(f"{lift}.json", {"metadata": metadata, "shapes": shapes, "outputs": glimpse(network)})


def _bundle(work):
    bundle = work / "b"
    meteor2.export_bundle("conv-only", bundle, lift="ipm", input_size=SIZE, split=True)
    command = [sys.executable, bundle / "run.py", "report", "--runs", "2"]
    (work / "board.json").write_bytes(subprocess.check_output(command))
    meteor2.import_board_results(bundle, work / "board.json")
    for name in ("manifest.json", "report.json"):
        _write(name, json.loads((bundle / name).read_bytes()))
    _write("arrays.json", arrays_in(bundle))
    shutil.copyfile(work / "board.json", FOLDER / "board.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for lift in PRESETS:
            _checkpoint(lift, Path(folder))
        _bundle(Path(folder))
    _write("conventions.json", conventions())
