"""A run's folder: the checkpoint, and what it takes to go on exactly where it stopped."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from meteor2.model.checkpoint import save_checkpoint
from meteor2.model.network import Network
from meteor2.model.weights_file import checked_header, load_strictly, read_weights, write_weights
from meteor2.runtime.atomic import claimed, remove_cut_short
from meteor2.spec.documents import conform, reading
from meteor2.spec.errors import InputError

CHECKPOINT, STATE, REPORT, CURVES = "model.safetensors", "state.safetensors", "train.json", "curves"
_KEY, _FORMAT = "meteor2-training", 1


class RunFolder:
    """`recipe` is all that decides the result. Only a run with the same one may resume here."""

    def __init__(self, path: Path, recipe: dict[str, Any]) -> None:
        self.path, self._recipe = path, json.loads(json.dumps(recipe))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. A kill ends the claim."""
        with claimed(self.path):
            for name in (CHECKPOINT, STATE, REPORT):
                remove_cut_short(self.path, name)
            yield

    def save(self, step: int, network: Network, optimizer: torch.optim.Optimizer) -> None:
        """The state goes first and has the weights too, so a kill in between loses nothing."""
        tensors = {f"network/{name}": each for name, each in network.state_dict().items()}
        for number, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{name}": each for name, each in moments.items()}
        header = {"format": _FORMAT, "step": step, "recipe": self._recipe}
        write_weights(self.path / STATE, tensors, _KEY, header)
        save_checkpoint(network, self.path / CHECKPOINT)

    def resume(self, network: Network, optimizer: torch.optim.Optimizer) -> int:
        """Load the last save, if there is one. Returns the number of steps done."""
        path = self.path / STATE
        if not path.exists():
            for name in (name for name in (CHECKPOINT, REPORT) if (self.path / name).exists()):
                raise InputError(f"{self.path / name}: would be replaced; choose another --out")
            return 0
        tensors, metadata = read_weights(path)
        with reading(path, "a training state", "choose another --out"):
            header = checked_header(path, tensors, metadata[_KEY], _FORMAT)
            conform(header, {"format": int, "step": int, "recipe": dict})
        for key, wanted in self._recipe.items():
            if (had := header["recipe"].get(key)) != wanted:
                values = f" ({had}, not {wanted})" if isinstance(wanted, int | float) else ""
                raise InputError(
                    f"{self.path}: holds a run with another {key}{values}; to resume it give the "
                    "same options, and else choose another --out"
                )
        weights = {k.removeprefix("network/"): v for k, v in tensors.items() if k[0] == "n"}
        load_strictly(network, weights, f"{path}: does not fit this network")
        state = optimizer.state_dict()
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        for name in (name for name in tensors if name.startswith("optimizer/")):
            _, number, moment = name.split("/")
            value, like = tensors[name], parameters[int(number)]
            # The fused optimizer wants each moment laid out in memory as its parameter is.
            value = torch.empty_like(like).copy_(value) if value.ndim else value
            state["state"].setdefault(int(number), {})[moment] = value
        optimizer.load_state_dict(state)
        return header["step"]
