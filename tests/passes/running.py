"""A builder's model through gpurt's passes, and through ONNX Runtime."""

import numpy as np

from gpurt import onnx_backend
from gpurt.backends import cpu, cuda
from gpurt.frontends import read_parts
from gpurt.passes import optimize
from gpurt.plan import report
from gpurt.runtime.executors import CpuExecutor
from tests.comparison import assert_matches, reference_session
from tests.planning import H100


def ir_model(model):
    return read_parts(model.SerializeToString(), b"")


def optimized(model, **options):
    return optimize(ir_model(model), **{"for_gpu": False, **options})


def run_in_half(model, *inputs):
    """The graph as lowered for a GPU, but on NumPy, which rounds after every op."""
    return CpuExecutor(cpu.make_plan(optimized(model, half_type=np.dtype(np.float16)))).run(inputs)


def host_ops(model):
    """The ops that a GPU would leave to the host."""
    plan = cuda.make_plan(optimized(model, for_gpu=True), H100)
    return {step.node.op_type for step in report.fallbacks(plan)}


def assert_agrees(model, *all_feeds, device="CPU"):
    session = reference_session(model.SerializeToString())
    prepared = onnx_backend.prepare(model, device)
    for feeds in all_feeds:
        for actual, expected in zip(prepared.run(feeds), session.run(None, feeds), strict=True):
            assert_matches(actual, expected)
