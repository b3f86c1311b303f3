"""In TIAToolbox's environment: save each of its classifiers with random weights, and its answers on some patches.

Usage: python parity_tiatoolbox.py FOLDER BACKBONE...
"""

import sys
from pathlib import Path

import numpy as np
import torch
from tiatoolbox.models.architecture.vanilla import CNNModel

folder = Path(sys.argv[1])
images = torch.from_numpy(np.load(folder / "patches.npy")) / 255
torch.set_grad_enabled(False)
for backbone in sys.argv[2:]:
    torch.manual_seed(0)
    model = CNNModel(backbone, num_classes=2)
    for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1
    model.train()(images)
    # Random features barely vary, so the head is scaled until its answers do.
    odds = model.eval()(images).double().log().diff().flatten()
    model.classifier.bias[1] -= odds.mean()
    for weights in model.classifier.parameters():
        weights /= odds.std()
    torch.save(model.state_dict(), folder / f"{backbone}-pcam.pth")
    np.save(folder / f"{backbone}.npy", model(images).numpy())
