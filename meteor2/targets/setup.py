"""`meteor2 setup`: make what a target's toolchain needs beside meteor2's own environment."""

from collections.abc import Callable
from pathlib import Path

from meteor2.targets.profile import load_profile
from meteor2.targets.rknn import environment
from meteor2.targets.toolchains import toolchain_named


def set_up_target(
    target: str | Path, again: bool = False, progress: Callable[[str], None] = lambda step: None
) -> Path | None:
    """The environment's folder. None if the target needs none, and its packages are installed."""
    profile, folder = load_profile(target), None
    if profile.toolchain == "rknn":
        progress(
            f"setting up RKNN-Toolkit2 {environment.VERSION}, which is under Rockchip's own "
            "licence: see LICENSE in github.com/airockchip/rknn-toolkit2"
        )
        folder = environment.set_up(again)
    toolchain_named(profile.toolchain).check_installed(profile.options)
    return folder
