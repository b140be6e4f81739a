import json

import numpy as np
import onnx
import pytest

import meteor2
from meteor2 import CheckFailed, InputError, export_bundle, load_rig
from meteor2.export.capture import capture_network
from meteor2.lifts import lift_names
from meteor2.targets.graph import Graph
from tests.bundles import local_words_in
from tests.conftest import SMALL
from tests.recordings import write_nuscenes
from tests.rigs import pitched

CONV_ONLY = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "Concat", "Relu", "Add"}


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def worst(report, measure):
    return min(output[measure] for output in report["verification"]["outputs"])


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("rig", ["front", "nuscenes", "drs"])
@pytest.mark.parametrize("lift", lift_names())
def test_every_lift_exports_and_verifies(exported, lift, rig, target, precision):
    folder, report = exported(target, precision, lift, rig)
    assert (
        worst(report, "snr_db") >= 80 if precision == "fp32" else worst(report, "variation_db") >= 5
    )
    convs = [k for k in report["verification"]["kernels"] if k["operator"] == "Conv"]
    assert [k["precision"] for k in convs] == [precision]
    assert report["verified"]["evidence"] == "ran"
    assert meteor2.verify_bundle(folder)["passed"]


@pytest.mark.parametrize("lift", lift_names())
def test_every_lift_runs_on_the_real_scene(exported, shared_data, lift):
    result = meteor2.run_bundle(
        exported("openvino", "int8", lift, "nuscenes")[0], shared_data / "nuscenes"
    )
    assert result["planned"] == 40
    assert len({json.dumps(frame["plan"]) for frame in result["results"]}) == 40


def test_the_default_nano_keeps_5_db_in_int8_on_real_frames(shared_data, tmp_path):
    scene = shared_data / "nuscenes"
    report = export_bundle(
        "openvino", tmp_path / "b", rig="nuscenes:CAM_FRONT", trunk="imagenet", data=scene
    )
    assert report["precision"] == "int8" and worst(report, "variation_db") >= 5
    assert meteor2.run_bundle(tmp_path / "b", scene)["planned"] == 40


def test_the_default_nano_is_conv_only_static_and_4d_in_220_nodes():
    model = onnx.shape_inference.infer_shapes(
        capture_network(meteor2.build_network()), strict_mode=True
    )
    graph = model.graph
    assert {node.op_type for node in graph.node} <= CONV_ONLY and len(graph.node) <= 220
    values = [*graph.input, *graph.value_info, *graph.output]
    assert len(values) == len(graph.node) + 2
    assert all(
        [d.dim_value > 0 for d in v.type.tensor_type.shape.dim] == [True] * 4 for v in values
    )
    assert [value.name for value in graph.input] == ["image.front", "speed"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("lift", lift_names())
def test_with_split_every_lift_is_conv_only(exported, lift, precision):
    folder, report = exported("conv-only", precision, lift, "nuscenes", split=True)
    files = list(folder.glob("*.onnx"))
    assert report["split"] == (lift != "polar") and files
    for path in files:
        assert operators(path) <= CONV_ONLY | {"QuantizeLinear", "DequantizeLinear"}
        assert meteor2.check_model(path, "conv-only")[0].passed
    assert report["verified"]["evidence"] == "rules"


@pytest.mark.parametrize("lift", ["ipm", "lowrank"])
def test_a_split_bundle_runs_on_openvino_and_one_graph_is_no_conv_only(exported, lift):
    assert meteor2.verify_bundle(exported("openvino", "int8", lift, split=True)[0])["passed"]
    with pytest.raises(CheckFailed, match=r"first at lift/.*Use --split"):
        exported("conv-only", "int8", lift)


def test_fp16_says_what_it_ran_in(exported):
    folder, report = exported("openvino", "fp16")
    assert (folder / "model.bin").stat().st_size < 0.55 * (folder / "model.onnx").stat().st_size
    ran = {kernel["precision"] for kernel in report["verification"]["kernels"]}
    assert ("fp16 was asked for" in (folder / "report.html").read_text()) == ("fp32" in ran)


def test_an_int8_artifact_takes_the_cameras_own_bytes(exported):
    manifest = json.loads((exported("onnxruntime")[0] / "manifest.json").read_text())
    image = manifest["artifacts"]["model"]["inputs"][0]
    assert (image["dtype"], image["layout"], image["scale"], image["zero_point"]) == (
        "uint8",
        "NHWC",
        1,
        0,
    )


@pytest.fixture
def trained(tmp_path):
    network = meteor2.build_network(lift="ipm", input_size=SMALL)
    meteor2.save_checkpoint(network, tmp_path / "net.safetensors", trained_on=("<b>drive</b>",))
    return tmp_path / "net.safetensors"


def test_trained_weights_need_data_and_the_bundle_keeps_none_of_it(trained, tmp_path):
    with pytest.raises(InputError, match="--data"):
        export_bundle("onnxruntime", tmp_path / "b", checkpoint=trained)
    data = write_nuscenes(tmp_path / "drives" / "secret-drive", load_rig("front"), count=12).parent
    write_nuscenes(data / "secret-other-car", pitched(load_rig("front"), 2), count=2)
    # These weights are only called trained, and in int8 they miss the tasks' tolerances.
    options = {"checkpoint": trained, "data": data, "precision": "fp32"}
    report = export_bundle("onnxruntime", tmp_path / "b", **options)
    assert report["trained"] and report["warning"] is None and report["lift"] == "ipm"
    assert "another calibration" in report["data_notes"][0]
    assert not local_words_in(tmp_path / "b", "secret-", "In the recording")
    page = (tmp_path / "b" / "report.html").read_text()
    assert "&lt;b&gt;drive" in page and "<b>drive" not in page
    assert "http" not in page and "<script" not in page
    rows = report["task_scores"]["rows"]
    assert rows and all(row["passed"] and row["name"] in page for row in rows)


def test_a_moved_checkpoint_is_recorded_and_scored_against_the_original(trained, tmp_path):
    def scores(**options):
        report = export_bundle(
            "onnxruntime", tmp_path / "b", checkpoint=trained, precision="fp32", **options
        )
        assert len(report["weights"]["changes"]) == 1
        return {
            each["name"]: each["variation_db"] for each in report["against_original"]["outputs"]
        }

    as_lowrank, retargeted = (
        scores(lift="lowrank"),
        scores(rig=pitched(load_rig("front"), 2), retarget=True),
    )
    # For one level camera the two passes are exact. Two degrees of pitch are another picture.
    assert as_lowrank["lanes.near"] > 80 and retargeted["lanes.near"] < 20


def test_data_that_never_varies_or_is_too_short_is_refused(tmp_path):
    rig = load_rig("front")
    parked = write_nuscenes(tmp_path / "parked", rig, 12, distance_m=lambda t: 0)
    stalled = write_nuscenes(tmp_path / "stalled", rig, 12)
    for path in (stalled / "samples" / "front").iterdir():
        path.write_bytes((parked / "samples" / "front" / "0.jpg").read_bytes())
    short = write_nuscenes(tmp_path / "short", rig, 3)
    for data, message in {
        parked: "speed never varies",
        stalled: "front never varies",
        short: "needs 12",
    }.items():
        with pytest.raises(InputError, match=message):
            export_bundle("onnxruntime", tmp_path / "b", input_size=SMALL, data=data)
    assert not (tmp_path / "b").exists()


def test_calibration_never_sees_a_verification_frame(prepared):
    samples = prepared("polar", "nuscenes").samples

    def pictures(frames):
        return {
            x.stored[-8:].tobytes() for frame in frames for n, x in frame.items() if n != "speed"
        }

    assert len(samples.held_out) == 8
    assert not pictures(samples.held_out) & pictures(samples.calibration)


def test_the_int8_planner_follows_speeds_that_calibration_never_met(exported):
    models = [meteor2.load_bundle(exported("onnxruntime", each)[0]) for each in ("fp32", "int8")]
    images = {"front": np.full((720, 1280, 3), 90, np.uint8)}
    exact, int8 = (
        np.subtract(
            *(
                model.infer(model.preprocess(meteor2.Frame(images, v)))["plan"].real()
                for v in (45, 25)
            )
        )
        for model in models
    )
    assert np.linalg.norm(int8 - exact) < 0.3 * np.linalg.norm(exact)


@pytest.mark.parametrize("lift", ["ipm", "lowrank"])
def test_retable_fits_another_vehicle_and_leaves_the_graphs_alone(exported, tmp_path, lift):
    source, _ = exported("conv-only", "int8", lift, "nuscenes", split=True)
    other = pitched(load_rig("nuscenes"), 0.8)
    drive = write_nuscenes(tmp_path / "drive", other, count=1)
    with pytest.raises(InputError, match="meteor2 retable"):
        meteor2.run_bundle(source, drive)
    meteor2.retable_bundle(source, drive, tmp_path / "b")
    assert meteor2.run_bundle(tmp_path / "b", drive)["frames"] == 1
    assert meteor2.verify_bundle(tmp_path / "b")["passed"]
    same = {
        p.name
        for p in source.glob("*.*")
        if p.read_bytes() == (tmp_path / "b" / p.name).read_bytes()
    }
    assert {"image.int8.onnx", "ground.int8.onnx"} <= same and "lift.npz" not in same
    with pytest.raises(InputError, match="too far past its crop"):
        meteor2.retable_bundle(source, pitched(other, 10), tmp_path / "c")


def test_retable_verifies_on_the_new_vehicles_own_frames(exported, tmp_path):
    source, _ = exported("openvino", "int8", "ipm", split=True)
    drive = write_nuscenes(tmp_path / "drive", pitched(load_rig("front"), 0.5), count=12)
    report = meteor2.retable_bundle(source, drive, tmp_path / "b", data=drive)
    assert "recording" in report["verified"]["frames"]
    assert "plan" in {output["name"] for output in report["verification"]["outputs"]}


def test_a_one_graph_bundle_has_no_table_to_rebuild(exported, tmp_path):
    with pytest.raises(InputError, match="--split"):
        meteor2.retable_bundle(exported("onnxruntime")[0], "front", tmp_path / "b")


def test_the_reported_work_is_what_pytorch_counts(prepared):
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    each = prepared("polar", "front")
    with FlopCounterMode(display=False) as counter:
        each.network(
            {name: torch.zeros(shape) for name, shape in each.network.input_shapes.items()}
        )
    graph = Graph(each.graph)
    assert 2 * sum(map(graph.macs, graph.nodes)) == counter.get_total_flops()
