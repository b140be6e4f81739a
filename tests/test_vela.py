"""The Vela toolchain. What it reports is held to the file that Vela wrote."""

import subprocess
import sys

import numpy as np
import pytest

import meteor2
from meteor2.export.placement import as_compiled, place_graph
from meteor2.spec.errors import InputError, ToolchainError
from meteor2.spec.manifest import Manifest
from meteor2.targets.profile import load_profile
from meteor2.targets.toolchains import Job, Spelling, toolchain_named
from tests.tflite_files import operators, read
from tests.tflite_graphs import Sketch

pytest.importorskip("ethosu.vela")

PROFILE, VELA = load_profile("ethos-u85"), toolchain_named("vela")


@pytest.fixture
def place(tmp_path):
    def ask(model, spelling=VELA.spelling, **options):
        job = Job("model", tmp_path, "int8", PROFILE.options | options)
        return VELA.place(as_compiled(model, "int8", spelling), job)

    return ask


def test_the_polar_nano_is_one_npu_operator_and_nothing_claims_that_it_ran(exported):
    folder, _ = exported("ethos-u85")
    verified = Manifest.read(folder).verified
    assert operators((folder / "model_vela.tflite").read_bytes()) == {"CUSTOM": 1}
    assert (verified["evidence"], verified["partitions"]) == ("compiled", 1)
    assert not verified["on_target"] and not verified["simulated"]


def test_the_estimate_is_what_the_vela_command_prints_for_the_shipped_source(exported, tmp_path):
    folder, _ = exported("ethos-u85")
    command = [
        sys.executable, "-m", "ethosu.vela", folder / "model.tflite", "--output-dir", tmp_path,
        "--accelerator-config=ethos-u85-2048", "--config=Arm/vela.ini", "--verbose-cycle-estimate",
        "--system-config=Ethos_U85_SYS_DRAM_High", "--memory-mode=Dedicated_Sram_512KB",
    ]  # fmt: skip
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    (line,) = (each for each in printed.splitlines() if each.startswith("Batch Inference time"))
    latency = Manifest.read(folder).verified["latency"]
    assert latency["ms"] == pytest.approx(float(line.split()[3]), abs=0.006)
    assert latency["evidence"] == "estimate" and "1000 MHz" in latency["source"]


def test_the_manifest_lists_the_ends_in_the_order_that_firmware_sees(exported):
    folder, _ = exported("ethos-u85")
    artifact = Manifest.read(folder).artifacts["model"]
    graph = read((folder / artifact.file).read_bytes()).subgraphs[0]
    for infos, indices in ((artifact.inputs, graph.inputs), (artifact.outputs, graph.outputs)):
        tensors = [graph.tensors[index] for index in indices]
        assert [(t.name.decode(), tuple(t.shape)) for t in tensors] == [
            (info.name, info.shape) for info in infos
        ]
        assert [t.quantization.scale[0] for t in tensors] == [info.scale for info in infos]
    sizes = {t.name.decode(): t.shape[0] for t in graph.tensors}
    assert artifact.options["memory_bytes"].items() < sizes.items()


def test_a_cpu_runs_the_bundle_only_when_asked_to_and_says_so(exported, monkeypatch):
    folder, _ = exported("ethos-u85")
    with pytest.raises(ToolchainError, match="runs only on an Ethos-U"):
        meteor2.load_bundle(folder)
    monkeypatch.setenv("METEOR2_TFLITE_DELEGATE", "xnnpack")
    assert meteor2.verify_bundle(folder)["passed"]
    assert "no Ethos-U" in meteor2.load_bundle(folder).versions["device"]
    with pytest.raises(InputError, match="says nothing of the chip"):
        meteor2.bench_bundle(folder)


def test_a_fallback_has_its_node_and_velas_reason():
    s, name = Sketch(x=[2, 8, 6, 10]), "mean 'of'\nall: é"
    y = s.add("GlobalAveragePool", s.conv("x", 8), name=name)
    placement = place_graph(s.model(s.conv(y, 4)), PROFILE)
    assert list(placement.fallbacks) == [name] and "Batch must be 1" in placement.fallbacks[name]
    assert (placement.partitions, placement.uncosted) == (2, 1)


def test_a_fallback_that_is_an_output_has_its_node(place):
    s = Sketch(x=[1, 8, 6, 10])
    placement = place(s.model(s.add("Sin", s.conv("x", 8), name="wave")))
    assert placement.fallbacks == {"wave": "TFLite's SIN: Unsupported opType"}


def test_a_gather_on_the_npu_is_no_fallback(place):
    s = Sketch(x=[1, 8, 6, 10])
    placement = place(s.model(s.conv(s.add("Gather", "x", np.array([3, 0, 0]), axis=2), 4)))
    assert (placement.partitions, placement.fallbacks) == (1, {})


def test_the_float_ends_of_a_qdq_graph_are_no_fallback(place):
    s = Sketch(x=[1, 8, 6, 10])
    placement = place(s.model(s.conv("x", 4)), Spelling(integer_ends=False))
    assert (placement.partitions, placement.fallbacks) == (1, {})


def test_what_our_writer_lacks_is_no_verdict_on_the_chip(place):
    s = Sketch(x=[1, 8, 6, 10])
    placement = place(s.model(s.add("Erf", "x", name="culprit")))
    assert "culprit" in placement.unasked and "not the chip" in placement.unasked
    assert not placement.refusal and not placement.fallbacks


def test_a_smaller_system_is_estimated_slower_and_named(place):
    s = Sketch(x=[1, 32, 40, 40])
    model = s.model(s.conv("x", 64, (3, 3)))
    small = place(model, accelerator="ethos-u85-256", system_config="Ethos_U85_SYS_DRAM_Low")
    assert small.estimate_ms > 4 * place(model).estimate_ms
    assert "ethos-u85-256 at 500 MHz" in small.assumes


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory_mode": "Dedicated_SRAM_512"}, "Did you mean 'Dedicated_Sram_512KB'"),
        ({"system_config": "mine"}, "unknown system_config"),
        ({"accelerator": "ethos-u85-64"}, "accelerator"),
        ({"config": "absent.ini"}, "must name an .ini file"),
        ({"optimize": "Size"}, "optimize"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(options, words):
    with pytest.raises(InputError, match=words):
        VELA.check_installed(PROFILE.options | options)


@pytest.mark.parametrize("axis", range(4))
def test_a_strided_slice_stays_on_the_npu_along_any_axis(place, axis):
    s = Sketch(x=[3, 8, 6, 10])
    part = s.add("Slice", "x", *(np.array([n]) for n in (0, 99, axis, 2)))
    assert place(s.model(part)).fallbacks == {}
