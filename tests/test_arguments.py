"""What the calls do with arguments of the wrong kind, and with torch's shared random stream."""

import threading
from dataclasses import replace

import pytest
import torch
from torch import nn

import napari_ttt as ttt
from napari_ttt.models.random_stream import own_random_stream

REGION = ttt.Region.box(400, 600, 130, 62)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda slide, model: ttt.adapt(slide, model, REGION, ["auto"]), "no method"),
        (lambda slide, model: ttt.adapt(slide, model, REGION, mpp=0.25), "pass them to open_slide"),
        (lambda slide, model: ttt.adapt(slide, model, REGION, progress=True), "progress= cannot be a bool"),
        (lambda slide, model: ttt.analyse(slide, model, REGION, progress=True), "progress= cannot be a bool"),
        (lambda slide, model: ttt.profile(slide, model, progress=None), "progress= cannot be a NoneType"),
        (lambda slide, model: ttt.save_model(model, None), "give a path"),
    ],
)
def test_a_wrong_argument_is_named(nest, lymph_node, call, message):
    with pytest.raises(ttt.Error, match=message):
        call(nest, lymph_node)


def test_another_thread_does_not_change_a_seeded_draw():
    def draw_elsewhere():
        with own_random_stream(1):
            drawn.set()
            finished.wait()

    drawn = threading.Event()
    finished = threading.Event()
    other = threading.Thread(target=draw_elsewhere)
    before = torch.get_rng_state()
    with own_random_stream(0):
        other.start()
        drawn.wait(0.2)
        values = torch.rand(3)
    finished.set()
    other.join()
    assert torch.equal(values, torch.rand(3, generator=torch.Generator().manual_seed(0)))
    assert torch.equal(torch.get_rng_state(), before)


def test_the_seed_alone_decides_ttt_plus_plus_on_a_network_with_dropout(nest):
    model = ttt.load_model("lymph-node")
    network = model.network.reassembled()
    block = network.encoder.layer1[0]
    block.act1 = nn.Sequential(block.act1, nn.Dropout(0.5)).eval()
    model = replace(model, network=network)
    runs = [ttt.adapt(nest, model, REGION, "ttt++", steps=1, batch_size=4) for _ in range(2)]
    assert runs[0].report.losses == runs[1].report.losses
