"""Published models against ONNX Runtime: on the CPU, as plans for an H100, and on a GPU if there is one."""

import functools
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from onnxruntime.transformers.float16 import convert_float_to_float16

import gpurt
from gpurt.build.assemble import assemble
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.plan import report
from tests.comparison import TOLERANCES, cosine, reference_session
from tests.model_suite.exporting import EXPORTERS, FOLDER, ExporterFailed, exported
from tests.model_suite.networks import NETWORKS
from tests.nvrtc import assert_compiles
from tests.planning import H100, plan_for_h100
from tests.real_models.test_minilm import BATCHES, REPOSITORY, encoded

PRECISIONS = ("fp32", "fp16")
_SAME_DIRECTION = {"fp32": 0.999, "fp16": 0.999}


@dataclass
class Subject:
    path: object
    feeds: list
    host_ops: set = field(default_factory=set)
    """The ops that a GPU may leave to the host."""
    rounds_coarsely: bool = False
    """Whether a last bit can tip one of its roundings, so that only a result's direction is compared."""
    tolerance: float = TOLERANCES["fp32"]
    least_cosine: dict = field(default_factory=_SAME_DIRECTION.copy)

    @functools.cached_property
    def expected(self):
        reference = reference_session(self.path)
        return [reference.run(None, feeds) for feeds in self.feeds]


def network(name, exporter, miniature=False):
    try:
        return Subject(exported(name, exporter, miniature), NETWORKS[name].feeds(miniature))
    except ExporterFailed as error:
        pytest.skip(str(error))


def piper():
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    noise_length_noise = np.float32([0, 1, 0])
    phonemes = [np.random.default_rng(length).integers(1, 120, (1, length)) for length in (11, 42)]
    feeds = [{"input": ids, "input_lengths": np.int64([ids.size]), "scales": noise_length_noise} for ids in phonemes]
    # ONNX Runtime's own result moves by 5e-5 if the weights move by one last place.
    return Subject(path, feeds, {"RandomUniform"}, tolerance=1e-3, least_cosine={"fp16": 0.98})


def minilm(file):
    feeds = [encoded(texts) for texts in BATCHES[1:]]
    try:
        return Subject(hf_hub_download(REPOSITORY, file), feeds, rounds_coarsely=True)
    except EntryNotFoundError:
        pytest.skip(f"the hub did not give {file} of {REPOSITORY}")


def minilm_quantized():
    # ONNX Runtime's own result keeps a cosine of 0.993 if the float weights move by 1e-7, and of 0.967 if by 3e-4.
    return replace(minilm("onnx/model_quantized.onnx"), least_cosine={"fp32": 0.99, "fp16": 0.96})


def minilm_converted_to_fp16():
    subject, path = minilm("onnx/model.onnx"), FOLDER / "minilm-fp16.onnx"
    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(convert_float_to_float16(onnx.load(subject.path), keep_io_types=True), path)
    return Subject(path, subject.feeds, rounds_coarsely=True)


SUBJECTS = {f"{name}-{tool}": functools.partial(network, name, tool) for name in NETWORKS for tool in EXPORTERS} | {
    "piper": piper,
    "minilm-quantized": minilm_quantized,
    "minilm-fp16": functools.partial(minilm, "onnx/model_fp16.onnx"),
    "minilm-converted-to-fp16": minilm_converted_to_fp16,
}


@pytest.fixture(scope="module", params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]()


def check(subject, run, precision="fp32", by_direction=False):
    for feeds, expected in zip(subject.feeds, subject.expected, strict=True):
        pairs = list(zip(run(feeds).values(), expected, strict=True))
        assert [(each.dtype, each.shape) for each, _ in pairs] == [(each.dtype, each.shape) for each in expected]
        print("largest difference:", largest := np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))
        if subject.rounds_coarsely or by_direction:
            print("least cosine:", least := np.min([cosine(*pair) for pair in pairs]))
            assert least >= subject.least_cosine[precision]
        else:
            assert largest <= max(subject.tolerance, TOLERANCES[precision])


def test_on_the_cpu(subject):
    check(subject, gpurt.load(subject.path, device="cpu").run)


def test_fp16_on_the_cpu(subject):
    """The graph as lowered for a GPU, which shows whether the real weights overflow."""
    built = assemble(lower(subject.path, Settings(H100, "fp16")))

    def run(feeds):
        return dict(enumerate(built.executor.run([feeds[spec.name] for spec in built.inputs])))

    check(subject, run, "fp16", by_direction=True)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_plan_for_an_h100(subject, precision):
    plan = plan_for_h100(subject.path, precision)
    launches = [launch for segment in plan.segments for launch in segment.launches]
    on_host = Counter(step.node.op_type for step in report.fallbacks(plan))
    print(f"{sum(not each.is_alternative for each in launches)} launches in {len(plan.segments)} segments", on_host)
    assert on_host.keys() <= subject.host_ops
    assert subject.host_ops or len(plan.segments) == 1
    assert_compiles([launch.kernel for launch in launches], [(9, 0)])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_on_a_gpu(subject, precision, cuda, emulated):
    if emulated:
        pytest.skip("needs a real GPU")
    check(subject, gpurt.load(subject.path, device=cuda, precision=precision).run, by_direction=precision != "fp32")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", NETWORKS)
def test_miniature_on_the_cuda_backend(name, exporter, precision, cuda, monkeypatch):
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")
    subject = network(name, exporter, miniature=True)
    check(subject, gpurt.load(subject.path, device=cuda, precision=precision).run, precision)
