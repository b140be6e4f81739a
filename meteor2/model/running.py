"""A network in PyTorch, behind the interface that a bundle has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from meteor2.model.network import Network
from meteor2.runtime.model import Predictor
from meteor2.runtime.tensors import Tensor
from meteor2.spec.manifest import weights_warning


class TorchModel(Predictor):
    """It runs on whichever device the network is on."""

    def __init__(self, network: Network) -> None:
        self.network, self.layout = network, network.layout
        self.top_speed_mps = network.provenance.top_speed_mps
        self.commands = network.provenance.commands

    @property
    def trained(self) -> bool:
        return bool(self.network.provenance.trained_on)

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.network.config.tasks

    def summary(self) -> dict[str, Any]:
        return {
            "target": "pytorch",
            "lift": self.network.config.lift,
            "precision": "fp32",
            "trained": self.trained,
            "warning": weights_warning(self.network.provenance.trained_on),
        }

    def infer(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        device = next(self.network.parameters()).device
        batch = {
            name: torch.from_numpy(np.ascontiguousarray(tensor.real()))[None].permute(0, 3, 1, 2)
            for name, tensor in inputs.items()
        }
        with torch.inference_mode():
            outputs = self.network({name: value.to(device) for name, value in batch.items()})
        return {
            name: Tensor(value[0].permute(1, 2, 0).contiguous().cpu().numpy())
            for name, value in outputs.items()
        }
