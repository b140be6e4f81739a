import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from meteor2 import InputError, build_network, load_checkpoint, load_rig, save_checkpoint
from meteor2.lifts import lift_names
from meteor2.model.checkpoint import moved
from meteor2.model.config import load_config
from meteor2.model.trunk import IMAGENET, Trunk, _download
from meteor2.model.weights_file import read_weights
from tests.conftest import SMALL
from tests.rigs import pitched


def outputs(network):
    torch.manual_seed(0)
    with torch.no_grad():
        return network(
            {name: torch.rand(shape) * 255 for name, shape in network.input_shapes.items()}
        )


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "net.safetensors"
    save_checkpoint(build_network(input_size=SMALL), path)
    return path


@pytest.mark.parametrize("lift", lift_names())
def test_a_checkpoint_is_the_whole_model(lift, tmp_path):
    network = build_network("drs:camera1,camera2", lift=lift, input_size=SMALL, seed=7)
    save_checkpoint(network, tmp_path / "net.safetensors", trained_on="drive-1")
    loaded = load_checkpoint(tmp_path / "net.safetensors")
    assert (loaded.config, loaded.layout) == (network.config, network.layout)
    assert loaded.provenance.trained_on == ("drive-1",)
    torch.testing.assert_close(outputs(loaded), outputs(network), rtol=0, atol=0)


def test_a_lowrank_checkpoint_outlives_a_change_in_how_the_map_is_cut(tmp_path, monkeypatch):
    network = build_network(lift="lowrank", input_size=SMALL)
    save_checkpoint(network, tmp_path / "net.safetensors")
    monkeypatch.setattr("meteor2.geometry.two_pass._BESIDE_M", 8.0)
    loaded = load_checkpoint(tmp_path / "net.safetensors")
    assert not loaded.lift.tied_to_rig()
    torch.testing.assert_close(outputs(loaded), outputs(network), rtol=0, atol=0)


def test_building_a_network_is_seeded_and_leaves_the_callers_generator_alone():
    before = torch.get_rng_state()
    first, second, other = (build_network(input_size=SMALL, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first.planner.mix.weight, second.planner.mix.weight)
    assert not torch.equal(first.planner.mix.weight, other.planner.mix.weight)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state, header: state.pop("planner.mix.bias"), "lacks planner.mix.bias"),
        (lambda state, header: state.update(extra=torch.zeros(1)), "unexpected extra"),
        (lambda state, header: state.update({"planner.mix.bias": torch.zeros(3)}), "another shape"),
        (lambda state, header: state["planner.mix.bias"].fill_(torch.nan), "NaN"),
        (
            lambda state, header: state.update(
                {"planner.mix.bias": state["planner.mix.bias"].int()}
            ),
            "type",
        ),
        (lambda state, header: header.pop("layout"), "lacks layout"),
        (lambda state, header: header["config"].update(neck_channels=10**9), "neck_channels"),
    ],
)
def test_loading_is_strict(checkpoint, tmp_path, spoil, message):
    state, metadata = read_weights(checkpoint)
    state, header = {k: v.clone() for k, v in state.items()}, json.loads(metadata["meteor2"])
    del header["checksum"]
    spoil(state, header)
    save_file(state, tmp_path / "bad", {"meteor2": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "bad")


def test_a_truncated_or_foreign_file_is_refused(checkpoint, tmp_path):
    (tmp_path / "cut").write_bytes(checkpoint.read_bytes()[:-100])
    save_file({"w": torch.zeros(1)}, tmp_path / "foreign")
    torch.save({}, tmp_path / "pickle")
    wanted = {
        "cut": "cut short",
        "foreign": "not a meteor2",
        "pickle": "not a safetensors",
        "none": "no such",
    }
    for name, message in wanted.items():
        with pytest.raises(InputError, match=message):
            load_checkpoint(tmp_path / name)
    with pytest.raises(InputError, match="not a ResNet-18"):
        build_network(input_size=SMALL, trunk=tmp_path / "foreign")


def test_the_trunk_on_raw_pixels_is_resnet18_on_normalised_ones():
    try:
        weights = load_file(_download(*IMAGENET[18]))
    except InputError as error:
        pytest.skip(str(error))

    def unit(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(
            x, kernel, stride=stride, padding=0 if conv == "conv1" else kernel.shape[2] // 2
        )
        return F.batch_norm(
            x, *(weights[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
        )

    pixels = torch.rand(1, 3, 70, 90, generator=torch.Generator().manual_seed(0)) * 255
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = F.max_pool2d(
        F.relu(unit((F.pad(pixels, [3] * 4) / 255 - mean) / std, "conv1", "bn1", 2)), 3, 2, 1
    )
    for block in (f"layer{layer}.{number}" for layer in range(1, 5) for number in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        skip = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = F.relu(unit(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = F.relu(unit(x, f"{block}.conv2", f"{block}.bn2", 1) + skip)
    trunk = Trunk().eval()
    trunk.load_pretrained("imagenet")
    torch.testing.assert_close(trunk(pixels)[-1], x, atol=1e-3, rtol=1e-3)


def test_ipm_weights_move_to_lowrank_and_to_another_rig_only_on_request():
    network, other = build_network(lift="ipm", input_size=SMALL), pitched(load_rig("front"), 1.0)
    assert moved(network, None, pitched(load_rig("front"), 0.1), retarget=False) is network
    with pytest.raises(InputError, match="--retarget"):
        moved(network, None, other, retarget=False)
    result = moved(network, "lowrank", other, retarget=True)
    assert (result.config.lift, result.layout.rig) == ("lowrank", other)
    assert len(result.provenance.changes) == 2
    assert torch.equal(result.planner.mix.weight, network.planner.mix.weight)


def test_weights_that_belong_to_a_rig_or_a_lift_stay_there():
    polar, lowrank = (build_network(lift=lift, input_size=SMALL) for lift in ("polar", "lowrank"))
    with torch.no_grad():
        next(lowrank.lift.parameters()).add_(0.01)
    for network in (polar, lowrank):
        with pytest.raises(InputError, match="learnt for their own camera geometry"):
            moved(network, None, pitched(load_rig("front"), 1.0), retarget=True)
        with pytest.raises(InputError, match="cannot serve the ipm lift"):
            moved(network, "ipm", None, retarget=False)


def test_a_preset_file_extends_ours_as_windows_saves_it(tmp_path):
    path = tmp_path / "Mine.TOML"
    path.write_bytes(b'\xef\xbb\xbfextends = "IPM"\r\ncrop = false\r\ninput_size = [96, 160]\r\n')
    config = load_config(load_rig("drs"), path)
    assert (config.lift, config.crop, config.input_size) == ("ipm", False, (96, 160))
    assert config.rings[1].behind_m == 80


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "polar"\nnek_channels = 64', "nek_channels: unknown key"),
        ('extends = "p.toml"', "circle"),
        ('extends = "polar"\nlift = "ipm"', "preset has none"),
        ('extends = "polar"\ninput_size = [720, 100000]', "input_size"),
        ('extends = "polar"\n[surround]\ncorp = false', "surround.corp: unknown key"),
        ('extends = "ipm"\narea.ahead_m = 120', "past the rings"),
        ('extends = "polar"\ninput_size = [1280, 720]', "did you mean 720x1280"),
        ("lift = ", "not valid"),
    ],
)
def test_a_bad_preset_is_refused(tmp_path, text, message):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        build_network(preset=tmp_path / "p.toml")
