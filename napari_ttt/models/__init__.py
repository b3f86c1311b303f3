"""A model: a colour transform, an encoder and a head, with its profile and history. Also its folder and loaders."""

from napari_ttt.models.torch_guards import import_triton_safely, use_one_thread_after_fork

# Every use of torch here starts from a model, so this runs before timm or torch.optim can load triton.
import_triton_safely()
use_one_thread_after_fork()
