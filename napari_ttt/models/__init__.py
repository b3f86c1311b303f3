"""Weights, preprocessing, classes and the source profile as one record, and its folder format."""

from napari_ttt.models.triton_guard import import_triton_safely

# Every use of torch here starts from a model, so this runs before timm or torch.optim can load triton.
import_triton_safely()
