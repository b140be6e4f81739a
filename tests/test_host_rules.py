"""The host profiles, held to the runtimes: whatever passes the rules must load."""

import contextlib
import warnings

import onnx
import pytest

from meteor2 import InputError
from meteor2.runtime.backends.onnxruntime import open_session
from meteor2.targets.check import coverage
from meteor2.targets.graph import Graph
from meteor2.targets.profile import load_profile
from meteor2.targets.soundness import validate


@pytest.fixture(scope="module")
def operator_tests():
    """The one-operator graphs that the onnx package generates for its own back end tests."""
    from onnx.backend.test.case.node import collect_testcases

    graphs = {}
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if "expanded" not in case.name]
    for case in cases:
        with contextlib.suppress(RuntimeError, InputError, onnx.version_converter.ConvertError):
            model = case.model
            if model.opset_import[0].version > 21:
                model = onnx.version_converter.convert_version(model, 21)
            model.ir_version = min(model.ir_version, 10)
            graph = Graph(model)
            validate(graph)
            graphs[case.name] = graph
    return graphs


def load_in_openvino(data):
    import openvino

    core = openvino.Core()
    return core.compile_model(core.read_model(data), "CPU")


@pytest.mark.parametrize(
    ("target", "load"),
    [("onnxruntime", lambda data: open_session(data, 1)), ("openvino", load_in_openvino)],
)
def test_a_pass_by_the_rules_loads_on_the_runtime(operator_tests, target, load):
    profile, refused = load_profile(target), []
    passing = {n: graph for n, graph in operator_tests.items() if coverage([graph], profile).passed}
    for name, graph in passing.items():
        try:
            load(graph.model.SerializeToString())
        except Exception:
            refused.append(name)
    assert len(passing) > 400 and refused == []
