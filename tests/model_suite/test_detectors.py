"""torchvision's detectors, with random weights: plans of the whole networks, and reduced copies on the CUDA backend."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign

import gpurt
from gpurt.plan import report
from gpurt.plan.steps import Segment, TrimStep
from tests.comparison import assert_matches, reference_session
from tests.planning import plan_for_h100

SIDE = 64
UNTRAINED = {"weights": None, "weights_backbone": None}


class TwoLevels(torch.nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = torch.nn.Conv2d(3, 8, 4, 4), torch.nn.Conv2d(8, 8, 2, 2)

    def forward(self, images):
        fine = self.fine(images).relu()
        return OrderedDict({"0": fine, "1": self.coarse(fine).relu()})


def anchors():
    return AnchorGenerator(((12,), (40,)), ((0.5, 1, 2),) * 2)


def small_faster_rcnn():
    return detection.FasterRCNN(
        TwoLevels(),
        min_size=SIDE,
        max_size=2 * SIDE,
        rpn_anchor_generator=anchors(),
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=40,
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=24, canonical_level=3),
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 3 * 3, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 5),
        box_score_thresh=0.2,
        box_detections_per_img=25,
    )


def small_ssd():
    boxes, backbone = DefaultBoxGenerator([[2], [2]]), TwoLevels()
    backbone.out_channels = [8, 8]
    return detection.ssd.SSD(
        backbone, boxes, (SIDE, SIDE), 7, score_thresh=0.7, topk_candidates=30, detections_per_img=90
    )


def small_retinanet():
    return detection.RetinaNet(
        TwoLevels(), 3, SIDE, 2 * SIDE, anchor_generator=anchors(), topk_candidates=50, score_thresh=0.004
    )


def exported(model, side, folder, is_open=False):
    axes = {"image": {1: "height", 2: "width"}} if is_open else None
    path = folder / "model.onnx"
    example = ([torch.rand(3, side, side)],)
    torch.onnx.export(model.eval(), example, str(path), dynamo=False, input_names=["image"], dynamic_axes=axes)
    return path


def assert_same_detections(outputs, expected):
    """Two whose scores differ only by rounding may change places."""
    assert [(each.dtype, each.shape) for each in outputs] == [(each.dtype, each.shape) for each in expected]
    (scores,) = (index for index, each in enumerate(expected) if each.ndim == 1 and each.dtype.kind == "f")
    assert_matches(outputs[scores], expected[scores])
    distances = np.abs(np.column_stack(outputs)[:, None] - np.column_stack(expected)).max(2)
    assert all((distances.min(axis, initial=1) < 0.01).all() for axis in (0, 1))


@pytest.mark.parametrize("name", ["ssdlite320_mobilenet_v3_large", "fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn"])
def test_the_whole_network_is_one_segment(name, tmp_path):
    plan = plan_for_h100(exported(getattr(detection, name)(**UNTRAINED), 320, tmp_path), "fp16")
    assert [type(step) for step in plan.walk()] == [Segment, TrimStep]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("build", [small_faster_rcnn, small_ssd, small_retinanet])
def test_a_reduced_copy_matches_onnx_runtime(build, is_open, cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")
    torch.manual_seed(0)
    network = build()
    for weight in network.parameters():  # As they start, all scores are nearly equal.
        weight.data += torch.randn_like(weight) * (weight[0].numel() ** -0.5 / 2 if weight.ndim > 1 else 0.1)
    path = exported(network, SIDE, tmp_path, is_open)
    model, reference = gpurt.load(path, device=cuda), reference_session(path)
    assert not report.fallbacks(model._plan) and len(model._plan.segments) == 1, model.explain()
    monkeypatch.setattr(model._executor, "_host_plan", None)
    found = 0
    for seed, scale in enumerate((1, 3, 0.3)):
        shape = (3, SIDE + 7 * seed * is_open, SIDE - 9 * seed * is_open)
        feeds = {"image": scale * np.random.default_rng(seed).random(shape, np.float32)}
        assert_same_detections(list(model.run(feeds).values()), expected := reference.run(None, feeds))
        found += len(expected[0])
    print(found, "boxes")
    assert found > 10
