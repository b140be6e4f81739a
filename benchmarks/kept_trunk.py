"""A frozen trunk that computes each picture's features once, for every run that sees it."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from meteor2.model.layers import fold_batch_norms
from meteor2.model.network import Network
from meteor2.model.trunk import Trunk
from meteor2.runtime.atomic import write_file


class _KeptTrunk(nn.Module):
    def __init__(self, trunk: Trunk, folder: Path) -> None:
        super().__init__()
        folded = copy.deepcopy(trunk).eval()
        fold_batch_norms(folded)
        # Not a submodule, so that nothing trains or folds it.
        self._compute = folded.to(torch.bfloat16, memory_format=torch.channels_last).forward  # type: ignore[call-overload]
        self._folder = folder

    def forward(self, pixels: Tensor) -> list[Tensor]:
        stages = zip(*map(self._stages, pixels), strict=True)
        kind = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        return [torch.stack(each).permute(0, 3, 1, 2).to(kind) for each in stages]

    @torch.no_grad()
    def _stages(self, image: Tensor) -> list[Tensor]:
        """Each [rows, columns, channels]."""
        pixels = image.permute(1, 2, 0).to(torch.uint8).contiguous()
        path = self._folder / hashlib.sha1(pixels.numpy().data).hexdigest()
        if not path.exists():
            found = self._compute(pixels[None].permute(0, 3, 1, 2).bfloat16())
            stages = {str(n): x[0].permute(1, 2, 0).contiguous() for n, x in enumerate(found)}
            write_file(path, save(stages))
        return [x for _, x in sorted(load_file(path).items())]


@contextmanager
def kept_trunk(network: Network, folder: Path) -> Iterator[None]:
    """The folder serves one trunk, and takes 15 bytes a pixel."""
    folder.mkdir(parents=True, exist_ok=True)
    real = network.trunk
    network.add_module("trunk", _KeptTrunk(real, folder))
    try:
        yield
    finally:
        network.trunk = real
