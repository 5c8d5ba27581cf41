"""Small models, run through the TensorRT backend and through ONNX Runtime."""

from gpurt import Profile
from gpurt.backends import cuda
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.device import open_device
from gpurt.runtime.executors import GpuExecutor
from gpurt.trt import TensorRtOptions, build_engines, make_executor
from tests.cases.table import Case
from tests.comparison import assert_matches, reference_session
from tests.planning import H100


def optimized(path, precision="fp32"):
    return lower(path, Settings(H100, precision, "tensorrt")).graph


class Subject:
    def __init__(self, build, folder):
        self.path, self.builder = Case("subject", build, ()).save(folder)

    def profile(self, **ranges):
        """From a (min, opt, max) for each open size's name."""
        bounds = [self.builder.feeds({name: each[index] for name, each in ranges.items()}) for index in range(3)]
        return {name: Profile(*(feeds[name].shape for feeds in bounds)) for name in bounds[0]}

    def build(self, *profiles, precision="fp32", **options):
        options = TensorRtOptions(**{"min_subgraph_size": 1} | options)
        return build_engines(optimized(self.path, precision), profiles, options, allows_tf32=precision == "tf32")

    def load(self, *profiles, precision="fp32", **options):
        graph, gpu = optimized(self.path, precision), open_device(0)
        target = Settings(gpu, precision).target
        native = GpuExecutor(cuda.make_plan(graph, target), gpu, {}, {})
        return make_executor(
            graph, gpu, target, profiles, TensorRtOptions(**{"min_subgraph_size": 1} | options), native
        )

    def check(self, executor, precision="fp32", seed=0, **sizes):
        feeds = self.builder.feeds(sizes, seed)
        expected = reference_session(self.path).run(None, feeds)
        for found, wanted in zip(executor.run(list(feeds.values())), expected, strict=True):
            assert_matches(found, wanted, precision, str(sizes))


def explain(executor):
    return "\n".join(executor.describe())


def one_convolution(g):
    return g.Relu(g.Conv(g.input("n", 1, "h", "w"), g.weight(2, 1, 3, 3), g.normal(2)))


def two_engines(g):
    """With Softsign kept out, a kernel runs between two engines."""
    hidden = g.Tanh(g.MatMul(g.input("n", 8), g.weight(8, 8)))
    return g.Add(g.MatMul(g.Softsign(hidden), g.weight(8, 8)), hidden)
