"""Checkpoints: safetensors, with the config, the rig and the weights' history inside."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import resources
from pathlib import Path

import torch
from torch import Tensor

from meteor2.data.toml_file import validate
from meteor2.geometry.layout import Layout
from meteor2.geometry.rig import Rig
from meteor2.geometry.view import MAX_VIEWS
from meteor2.lifts import lift_class, lift_names
from meteor2.model.config import DEFAULT_LIFT, PRESETS, Config
from meteor2.model.network import Network, Provenance, layout_for
from meteor2.model.trunk import IMAGENET, Trunk
from meteor2.model.weights_file import checked_header, load_strictly, read_weights, write_weights
from meteor2.spec.documents import conform, reading
from meteor2.spec.errors import InputError, choose
from meteor2.spec.heads import HEADS, MAX_SPEED_MPS
from meteor2.spec.manifest import LAYOUT_SHAPE, PROVENANCE_SHAPE

FORMAT = 1
"""Any new key, in the header or its config, and any new name of a tensor, raises it."""
_KEY = "meteor2"
_SHAPE = {
    "format": int, "config": dict, "layout": LAYOUT_SHAPE, "lift": object,
    "provenance": PROVENANCE_SHAPE, "scenes_seen": [str],
}  # fmt: skip


def save_checkpoint(
    network: Network, path: str | Path, trained_on: str | Sequence[str] = (), trunk: bool = True
) -> None:
    """Write it whole or not at all. Naming what it was `trained_on` marks it as trained.

    Without `trunk`, which must then be ImageNet's still, loading fetches that by name and hash.
    """
    provenance = network.provenance
    if trained_on:
        names = (trained_on,) if isinstance(trained_on, str) else tuple(trained_on)
        provenance = replace(provenance, trained_on=names, changes=())
    header = {
        "format": FORMAT,
        "config": network.config.model_dump(),
        "layout": network.layout.to_dict(),
        "lift": network.lift.structure,
        "provenance": asdict(provenance),
        "scenes_seen": sorted(network.scenes_seen),
    }
    state = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    if not trunk:
        header["fetch_trunk"] = " ".join(IMAGENET[network.trunk.depth])
        for name, tensor in _imagenet_trunk(network.trunk.depth).items():
            if not torch.allclose(state.pop(name), tensor):
                raise InputError(
                    f"{path}: {name} is not ImageNet's, so the trunk must be saved too"
                )
    write_weights(Path(path), state, _KEY, header)


def load_checkpoint(path: str | Path) -> Network:
    """`demo` and `demo:LIFT` name the demo weights; write `./demo` for a file of that name."""
    name, _, lift = str(path).lower().partition(":")
    if name == "demo" and isinstance(path, str):
        folder = Path(str(resources.files(PRESETS)))
        shipped = {each.stem.removeprefix("demo-"): each for each in folder.glob("demo-*")}
        path = shipped[choose("demo lift", lift or DEFAULT_LIFT, sorted(shipped))]
    state, metadata = read_weights(Path(path))
    if _KEY not in metadata:
        raise InputError(f"{path}: not a meteor2 checkpoint; a bare ResNet-18 goes in --trunk")
    with reading(path, "a meteor2 checkpoint", "copy it again"):
        header = checked_header(Path(path), state, metadata[_KEY], FORMAT)
        fetched = header.pop("fetch_trunk", None)
        conform(header, _SHAPE)
        config, origin = validate(Config, header["config"], path), header["provenance"]
        layout = Layout.from_dict(header["layout"])
        _check_layout(layout, config)
        if not 0 < origin["top_speed_mps"] <= MAX_SPEED_MPS:
            raise ValueError(f"its top speed must be above 0, and at most {MAX_SPEED_MPS:g} m/s")
        network = Network(config, layout, structure=header["lift"])
        if fetched is not None:
            if fetched != " ".join(IMAGENET[config.trunk_depth]):
                raise InputError(f"{path}: needs a trunk that this meteor2 does not know")
            state |= _imagenet_trunk(config.trunk_depth)
        load_strictly(network, state, f"{path}: does not fit its own config")
        if header["lift"] is not None:
            _check_lift(network)
    network.scenes_seen = frozenset(header["scenes_seen"])
    network.provenance = Provenance(
        origin["trunk"], tuple(origin["trained_on"]), tuple(origin["changes"]),
        float(origin["top_speed_mps"]), tuple(origin["commands"]),
    )  # fmt: skip
    return network


def _check_layout(layout: Layout, config: Config) -> None:
    """The config's limits then bound what is built on the layout."""
    rows, columns = config.input_size
    for view in layout.views:
        if view.columns != columns or view.rows > min(rows, view.scaled_rows - view.top):
            raise ValueError(f"the crop of {view.name} does not fit the input size")
    rings = {ring.name: ring.grid for ring in config.rings}
    if layout.area != config.area.grid or any(rings.get(r.name) != r.grid for r in layout.rings):
        raise ValueError("its grids are not its config's")
    if (layout.box_parts > 1) != config.detail:
        raise ValueError("its box cells are not its config's")
    if len(layout.views) > MAX_VIEWS or min(min(sheet.shape) for sheet in layout.sheets) < 1:
        raise ValueError("it has too many cameras, or an empty sheet")
    if not set(layout.inputs) <= set(config.extra_inputs):
        raise ValueError("its inputs are not its config's")


@torch.no_grad()
def _check_lift(network: Network) -> None:
    """Only the lift understands the structure that was kept for it, so it is tried."""
    views, sheets, width = network.layout.views, network.layout.sheets, network.config.lift_channels
    bins = next(head.channels for head in HEADS if head.name == "depth")
    context, depth = ([torch.zeros(1, n, *v.feature_shape) for v in views] for n in (width, bins))
    found = [tuple(each.shape) for each in network.lift(context, depth)]
    if found != [(1, width, *sheet.shape) for sheet in sheets]:
        raise ValueError("its lift does not fill its sheets")


def _imagenet_trunk(depth: int) -> dict[str, Tensor]:
    with torch.random.fork_rng(devices=[]):
        trunk = Trunk(depth)
    trunk.load_pretrained("imagenet")
    return trunk.state_dict(prefix="trunk.")


def moved(
    network: Network, lift: str | None, rig: Rig | None, retarget: bool, to_train: bool = False
) -> Network:
    """The same weights behind another lift or on another rig, where that can be done.

    A rig that has the network's own cameras, within the tolerances, is no move unless `retarget`
    says so. `to_train` allows moves that only training can make good.
    """
    own_lift, own_rig = network.config.lift, network.layout.rig
    lift = choose("lift", lift, lift_names()) if lift else own_lift
    changes = []
    if lift != own_lift:
        if own_lift not in lift_class(lift).takes_weights_of:
            raise InputError(f"{own_lift} weights cannot serve the {lift} lift without training")
        changes.append(f"lift changed from {own_lift} to {lift}, with no training")
    rig = rig or own_rig
    differences = own_rig.differences(rig) or (rig.differences(own_rig) if retarget else [])
    tied = network.lift.tied_to_rig() and not to_train
    if differences and tied:
        raise InputError(
            f"the rig is not the checkpoint's ({differences[0]}), and these {own_lift} weights "
            "were learnt for their own camera geometry; train them on this rig"
        )
    if differences and not retarget:
        raise InputError(
            f"the rig is not the checkpoint's ({differences[0]}); --retarget rebuilds the lift for "
            "it, though the trunk and heads still know only the old views"
        )
    layout = network.layout
    if retarget and rig != own_rig and not tied:
        layout = replace(layout_for(network.config, rig), inputs=layout.inputs)
        changes.append("retargeted to another rig, with no training")
    else:
        # The checkpoint may have learnt from scaled copies of these cameras' images.
        views = tuple(view.sized_like(rig[view.name]) for view in layout.views)
        if views != layout.views:
            layout = network.layout = Layout.from_dict(replace(layout, views=views).to_dict())
    if not changes:
        return network
    result = Network(network.config.model_copy(update={"lift": lift}), layout)
    fresh = result.state_dict()
    kept = {
        name: value
        for name, value in network.state_dict().items()
        if not name.startswith("lift.") and name in fresh and value.shape == fresh[name].shape
    }
    result.load_state_dict(fresh | kept)
    result.provenance = replace(network.provenance, changes=(*network.provenance.changes, *changes))
    result.scenes_seen = network.scenes_seen
    return result
