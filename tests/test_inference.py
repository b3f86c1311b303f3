import copy

import numpy as np
import pytest
import torch
from support import assert_parity, plain_patches, plain_probabilities, tiny_model, tissue_beside_glass
from torch import nn

import napari_ttt as ttt
from napari_ttt.data.reading import load_pixels
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.inference.engine import Engine, engine_for
from napari_ttt.inference.folding import fold_batch_norms
from napari_ttt.inference.patch_map import PatchMap, describe_changes
from napari_ttt.inference.rounding import round_keeping_sums
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.config import Resize, ResizeArguments, ToTensor


@pytest.mark.parametrize("name", ["colorectal", "lymph-node"])
@pytest.mark.parametrize("mpp", [0.5, 0.33])
def test_the_tuned_path_is_at_parity_with_a_plain_loop(nest, name, mpp):
    slide, model = ttt.open_slide(nest.path, mpp=mpp), ttt.load_model(name)
    prediction = ttt.predict(slide, model, stride=model.config.patch_size_pixels * 2 // 3)
    expected = plain_probabilities(model, plain_patches(slide, model, prediction.boxes))
    assert_parity(prediction.probabilities, expected)


def test_fp32_equals_the_plain_loop_where_nothing_is_resampled(nest, colorectal):
    slide = ttt.open_slide(nest.path, mpp=0.495)
    prediction = ttt.predict(slide, colorectal, ttt.Region.box(0, 0, 900, 600), precision="fp32")
    expected = plain_probabilities(colorectal, plain_patches(slide, colorectal, prediction.boxes))
    np.testing.assert_allclose(prediction.probabilities, expected, atol=1e-4)


@pytest.mark.parametrize("mpp", [0.25, 0.5, 1.3])
def test_patches_are_pillows_whether_dense_or_scattered(nest, lymph_node, mpp):
    slide = ttt.open_slide(nest.path, mpp=mpp)
    patches = select_patches(slide, lymph_node.config, None, 96, False)
    for source in (patches, patches.subset(np.array([len(patches) - 1, 0]))):
        pixels = load_pixels(source, choose_runtime().device).cpu()
        assert (pixels.int() - plain_patches(slide, lymph_node, source.boxes)).abs().max() <= 2


def test_the_stride_defaults_to_what_a_label_describes(nest, lymph_node, colorectal):
    region = ttt.Region.box(600, 600, 320, 160)
    # 96 px and 32 px at 0.97 µm/px are 186 px and 62 px at 0.5 µm/px.
    assert ttt.predict(nest, lymph_node, region).boxes[:2].tolist() == [
        [558, 558, 186, 186],
        [620, 558, 186, 186],
    ]
    assert ttt.predict(nest, colorectal, region).boxes.tolist() == [
        [592, 592, 148, 148],
        [740, 592, 148, 148],
    ]


def test_the_order_of_chunks_changes_nothing(nest, lymph_node):
    patches = select_patches(nest, lymph_node.config, None, 64, True)
    engine = engine_for(lymph_node.network, choose_runtime())
    expected = engine.classify(patches).probabilities
    for indices, outputs in engine.stream(patches, order=reversed):
        assert np.array_equal(outputs.probabilities, expected[indices])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_rounding_never_decides_a_near_tie(nest, tiny, precision):
    pixels = plain_patches(nest, tiny, ttt.predict(nest, tiny).boxes)
    network = tiny.network
    # Put the boundary through the middle of these patches, so that all of them are close calls.
    network.classifier.bias[0] -= np.quantile(np.diff(-network(pixels).numpy()), 0.4)
    runtime = choose_runtime(precision=precision)
    probabilities = Engine(network, runtime).run(pixels.to(runtime.device)).probabilities
    expected = plain_probabilities(tiny, pixels)
    assert 0.3 < expected.argmax(1).mean() < 0.7
    np.testing.assert_allclose(probabilities, expected, atol=2e-6)


def test_rounding_keeps_each_kernels_sum_better_than_plain_rounding(colorectal):
    weight = colorectal.network.encoder.conv1.weight
    ours, plain = (
        (each.float() - weight).sum((2, 3)).abs().mean() for each in (round_keeping_sums(weight), weight.bfloat16())
    )
    assert ours < plain / 5


def test_folding_removes_every_batch_norm_from_a_copy(colorectal):
    assert not fold_batch_norms(colorectal.network).batch_norms()
    assert len(colorectal.network.batch_norms()) == 15


def test_a_convolution_that_bypasses_its_batch_norm_is_not_folded(tiny):
    class Bypass(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = nn.Conv2d(3, 64, 1), nn.BatchNorm2d(64)
            self.norm.running_var.fill_(9)

        def forward(self, images):
            convolved = self.convolution(images)
            return (self.norm(convolved) + convolved).mean((2, 3))

    network, pixels = copy.deepcopy(tiny.network), 255 * torch.rand(2, 3, 32, 32)
    network.encoder = Bypass().eval()
    torch.testing.assert_close(fold_batch_norms(network)(pixels), network(pixels))


def test_a_declared_resize_is_applied():
    model, sizes = tiny_model(transform=(Resize(arguments=ResizeArguments(size=48)), ToTensor())), []
    model.network.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[2:]))
    model.network(torch.zeros(1, 3, 32, 32))
    assert sizes == [(48, 48)]


def test_glass_is_skipped_unless_asked_for(tmp_path, nest, tiny):
    slide = ttt.open_slide(tissue_beside_glass(nest, tmp_path / "half.tiff"))
    assert ttt.predict(slide, tiny).boxes[:, 0].max() < 1200
    glass = ttt.Region.box(1536, 0, 512, 512)
    assert len(ttt.predict(slide, tiny, glass, tissue_only=False).boxes) == 16
    with pytest.raises(ttt.Error, match="no tissue in this region"):
        ttt.predict(slide, tiny, glass)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"region": ttt.Region.box(9000, 0, 50, 50)}, "no patch centre"),
        ({"stride": 0}, "stride of 0"),
        ({"device": "tpu"}, "'tpu' is not available"),
        ({"precision": "int4"}, "no precision 'int4'"),
    ],
)
def test_bad_arguments_are_explained(nest, tiny, keywords, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.predict(nest, tiny, **keywords)


@pytest.mark.parametrize("call", ["predict", "adapt", "measure_shift", "ablate_context"])
def test_paths_names_and_tuples_are_told_what_to_pass(nest, tiny, call):
    for arguments, way in [
        ((7 if call == "adapt" else "a.svs", tiny), "open_slide"),
        ((nest, "colorectal"), "load_model"),
        ((nest, tiny, (0, 0, 9, 9)), "Region.box"),
    ]:
        with pytest.raises(ttt.Error, match=way):
            getattr(ttt, call)(*arguments)


@pytest.mark.parametrize("allocate", [np.empty, lambda size: torch.empty(size, device=choose_runtime().device)])
def test_running_out_of_memory_is_one_sentence(nest, tiny, monkeypatch, allocate):
    monkeypatch.setattr(Engine, "run", lambda *_, **__: allocate(2**58))
    with pytest.raises(ttt.Error, match="Ran out of memory"):
        ttt.predict(nest, tiny)


def test_raising_from_progress_cancels(nest, tiny):
    steps = []

    def stop(step):
        steps.append(step)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        ttt.predict(nest, tiny, stride=2, progress=stop)
    assert len(steps) == 1
    assert steps[0].done < steps[0].total


def test_changes_and_areas_are_counted(nest, tiny):
    patches = select_patches(nest, tiny.config, ttt.Region.box(0, 0, 640, 128), None, False)
    before, after = (
        PatchMap(patches, {"probabilities": np.eye(2)[labels][:, None]}, ["a", "b"])
        for labels in ([0, 0, 1, 1, 1], [1, 1, 0, 1, 1])
    )
    assert describe_changes(before, after) == "Adapting changed 3 of 5 patches, mostly a → b."
    assert describe_changes(before, before) == "Adapting changed none of 5 patches."
    np.testing.assert_allclose(before.areas_mm2, [2 * 0.064**2, 3 * 0.064**2])
