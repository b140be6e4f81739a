"""A bundle for Arm's Ethos-U. Only firmware runs Vela's file; a CPU can run what Vela was given."""

import os
from dataclasses import replace
from pathlib import Path

from meteor2.runtime.backends.tflite import DELEGATE_VARIABLE, XNNPACK, Tflite
from meteor2.spec.errors import ToolchainError
from meteor2.spec.manifest import Artifact


class EthosU(Tflite):
    def __init__(self, folder: Path, artifact: Artifact, precision: str, threads: int) -> None:
        source = artifact.options["before_vela"]
        if os.environ.get(DELEGATE_VARIABLE) != XNNPACK:
            raise ToolchainError(
                f"{artifact.file} runs only on an Ethos-U, under TensorFlow Lite Micro; set "
                f"{DELEGATE_VARIABLE}={XNNPACK} to run {source}, its source, on this machine's CPU"
            )
        super().__init__(folder, replace(artifact, file=source), precision, threads)
        self.simulates = True
        self.versions["device"] = "this machine's CPU, and no Ethos-U"


BACKEND = EthosU
