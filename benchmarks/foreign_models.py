"""Frozen public encoders with linear heads fitted on pink PCam: one with no profile, one with no batch norm."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from napari_ttt.data.split import balanced_sample
from napari_ttt.inference.engine import engine_for
from napari_ttt.models.config import ModelConfig, Normalize, NormalizeArguments, Resize, ResizeArguments, ToTensor
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network, create_encoder
from napari_ttt.progress import silent
from napari_ttt.shift.profiling import build_profile

IMAGENET = Normalize(arguments=NormalizeArguments(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)))
PATCHES_PER_CLASS = 1024


class Dinov2(nn.Module):
    """The mean of the last layer's tokens."""

    feature_info = tuple({"module": f"model.{name}"} for name in ("embeddings", "encoder.layer.1", "layernorm"))

    def __init__(self):
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_pretrained("facebook/dinov2-small")

    def forward(self, images):
        return self.model(images).last_hidden_state.mean(1)


def resnet50_without_profile(pink, runtime):
    return _with_linear_head("resnet50", create_encoder("resnet50.a1_in1k", pretrained=True), 96, pink, runtime)


def dinov2_with_profile(pink, runtime):
    model = _with_linear_head("dinov2", Dinov2(), 98, pink, runtime)  # 7 × 7 tokens of 14 px
    return replace(model, profile=build_profile(model.network, pink, runtime, silent))


def dinov2_at_224(pink, runtime):
    return _with_linear_head("dinov2", Dinov2(), 224, pink, runtime)


def _with_linear_head(name, encoder, input_px, data, runtime):
    config = ModelConfig(
        architecture=name,
        num_classes=len(data.classes),
        class_names=data.classes,
        patch_size_pixels=data.side_px,
        spacing_um_px=0.97,
        transform=(Resize(arguments=ResizeArguments(size=input_px)), ToTensor(), IMAGENET),
    )
    probe = Network(config, encoder).eval().requires_grad_(False)
    sample, last = data.subset(balanced_sample(data.labels, PATCHES_PER_CLASS, seed=1)), probe.layers[-1]
    features = engine_for(probe, runtime).classify(sample.patches, [last]).features[last]
    network = Network(config, encoder).eval().requires_grad_(False)
    network.classifier.load_state_dict(_logistic_regression(features, sample.labels))
    return Model(name, config, network)


def _logistic_regression(features, labels, penalty=0.02):
    mean, spread = torch.tensor(features.mean(0)), torch.tensor(features.std(0) + 0.1 * features.std(0).mean())
    inputs, labels = (torch.tensor(features) - mean) / spread, torch.tensor(labels)
    weight = torch.zeros(len(np.unique(labels)), len(mean), requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = nn.functional.cross_entropy(inputs @ weight.T + bias, labels) + penalty * weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return {"weight": weight / spread, "bias": bias - weight @ (mean / spread)}
