"""The contract of the ONNX writers: every kind of model has one, and it agrees with `predict`."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from labelwise.numerics.models import committee, learner
from labelwise.numerics.models.families import FAMILIES, MODELS, WIDE_FAMILIES
from labelwise.tasks.export.onnx_graph import Graph
from labelwise.tasks.export.onnx_models import write_blend

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
Z = np.column_stack([rng.lognormal(size=300), rng.normal(size=(300, 2)), rng.random(300) < 0.3])
Y = np.exp(np.sin(2 * Z[:, 1]) + np.log(Z[:, 0])) + Z[:, 3] + 0.01 * rng.normal(size=len(Z))
FAR = np.vstack([Z, 30 * rng.normal(size=(20, Z.shape[1]))])


@pytest.fixture(scope="module")
def blend():
    """Every candidate of the default family, in equal shares."""
    plan = FAMILIES["auto"]
    steps = tuple(
        step._replace(when=lambda *_: True) for step in plan.steps + WIDE_FAMILIES["kernel"].steps
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "auto", plan._replace(steps=steps))
        patch.setattr(committee, "_GAUSS_NEWTON_STEPS", 3)
        patch.setattr(
            learner, "blend_shares", lambda guesses, *_, **__: np.ones(len(guesses.T)) / 8
        )
        shape = {"family": "auto", "activation": "swish", "width": 4, "seed": 0}
        return learner.fit_predictor(
            Z[:48], Y[:48], mass=np.ones(48) / 48, reference=Z, previous=None, final=True, **shape
        )


def under_onnxruntime(predictor, rows):
    graph = Graph(["Z"])
    ends = ["Z", write_blend(graph, predictor, "Z")]
    given, output = ([helper.make_tensor_value_info(n, TensorProto.DOUBLE, None)] for n in ends)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "blend", given, output, graph.constants),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"Z": rows})[0][:, 0]


@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_model_has_a_writer_that_agrees_with_predict(blend, kind):
    members = [member for member in blend.members if type(member.model) is kind]
    assert members, f"Make the fixture fit a {kind.__name__}."
    for member in members:
        alone = replace(blend, members=(member,), shares=np.ones(1))
        np.testing.assert_allclose(
            under_onnxruntime(alone, FAR), alone.predict(FAR), 2e-4, 2e-4, err_msg=member.name
        )


def test_the_blend_agrees_and_has_every_part_of_a_kernel(blend):
    np.testing.assert_allclose(under_onnxruntime(blend, FAR), blend.predict(FAR), 2e-4, 2e-4)
    kernels = [each.model.covariance for each in blend.members if type(each.model) is MODELS[0]]
    assert {kernel.smoothness for kernel in kernels} == {1.5, 2.5, np.inf}
    assert any(len(kernel.trend.raw) and len(kernel.trend.wavy) for kernel in kernels)
    assert any(kernel.bends.any() for kernel in kernels)
    assert {bool(member.warp.bent) for member in blend.members} == {False, True}
