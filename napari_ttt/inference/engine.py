"""Patches in, probabilities and features out."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from napari_ttt.data.patches import Layout, Patches
from napari_ttt.data.reading import backing_off, map_chunks
from napari_ttt.data.workers import pause_for_urgent_work
from napari_ttt.errors import Error
from napari_ttt.inference.folding import fold_batch_norms
from napari_ttt.inference.kernels import fuse, has_kernels, has_lost_bf16_kernels
from napari_ttt.inference.outputs import Outputs, in_order
from napari_ttt.inference.rounding import in_precision, rounds_safely
from napari_ttt.inference.runtime import Runtime, reading_device
from napari_ttt.inference.taps import collecting, tapped
from napari_ttt.inference.tuned_weights import placed_on
from napari_ttt.models.network import Network
from napari_ttt.models.reference import blank_levels, is_nearly_blank
from napari_ttt.models.segmenter import Segmenter
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.tasks.entropy import stepped_for

_NEAR_TIE = {"bf16": 0.2, "fp16": 0.06}
# Pixels in one forward pass: on a CPU what stays in the cache, on a GPU what keeps it busy.
_CPU_BATCH_PIXELS = 310_000
_GPU_BATCH_PIXELS = 13_000_000
_MIN_CHUNK_PATCHES = 9
_CPU_CHUNK_PATCHES = 64
_GPU_CHUNK_PATCHES = 1024
Mask = Callable[[Tensor], Tensor]


class _Pass(NamedTuple):
    network: Network
    precision: str
    near_tie: float  # a patch whose two best logits are closer than this goes on to the next pass


class Engine:
    """One network, tuned for one runtime. It is safe to call from several threads.

    Its layers are its own, and its tensors are shared with the network and with other engines wherever they are the
    same. It does not keep the network alive.
    """

    def __init__(self, network: Network, runtime: Runtime) -> None:
        self.runtime = runtime
        on_cpu = runtime.device.type == "cpu"
        self._is_on_cpu = on_cpu
        self.batch_size = max(1, (_CPU_BATCH_PIXELS if on_cpu else _GPU_BATCH_PIXELS) // network.input_pixels**2)
        self.chunk_size = _CPU_CHUNK_PATCHES if on_cpu else min(self.batch_size, _GPU_CHUNK_PATCHES)
        self._patch_step = network.patch_step
        if self._patch_step:
            self.chunk_size = 1 if on_cpu else 16
        with runtime.exclusive:
            # A step on each patch trains the batch norms too, so they stay.
            self._plain = placed_on(runtime.device, network if self._patch_step else fold_batch_norms(network))
            self._passes = self._passes_for(network)
            self._for_blank = Engine(network.for_blank_patches(), runtime) if network.spares_blank_patches else None

    def _passes_for(self, network: Network) -> list[_Pass]:
        """The coarsest pass comes first, and each settles the near ties of the one before."""
        exact = _Pass(self._tuned("fp32"), "fp32", 0)
        precision = self.runtime.precision
        if precision == "fp32" or network.needs_fp32:
            return [exact]
        if self._is_on_cpu and precision == "bf16" and has_lost_bf16_kernels():
            return [exact]  # the public convolution rounds its bias too, and misses parity
        reduced = self._tuned(precision)
        with self.runtime.turn, self.runtime.repeatable():
            if network.is_foreign and not rounds_safely(reduced, exact.network, self.runtime.device):
                return [exact]
        return [_Pass(reduced, precision, _NEAR_TIE[precision]), exact]

    def _tuned(self, precision: str) -> Network:
        network = in_precision(self._plain, precision)
        return tapped(fuse(network, self._plain) if has_kernels(self.runtime.device, precision) else network)

    @property
    def precision(self) -> str:
        return self._passes[0].precision

    def plain_copy(self) -> Network:
        """The network with its batch norms folded, and with no hooks or fused kernels."""
        return in_precision(self._plain, "fp32")

    def with_blocks(self, blocks: Mapping[str, nn.Module]) -> "Engine":
        """This engine after a first pass that has these int8 blocks in the place of the modules of their names."""
        twin = copy.copy(self)
        network = self._tuned(self.precision)
        for name, block in blocks.items():
            network.encoder.set_submodule(name, block)
        twin._passes = [_Pass(network, "int8", np.inf), *self._passes]
        return twin

    def with_near_tie(self, near_tie: float) -> "Engine":
        """This engine with another margin, within which its first pass hands a patch on to a finer one."""
        twin = copy.copy(self)
        finer = (each for each in self._passes[1:] if each.near_tie < 0.7 * near_tie)  # others would settle too few
        twin._passes = [self._passes[0]._replace(near_tie=near_tie), *finer]
        return twin

    @torch.inference_mode()
    def rounded_logits(self, pixels: Tensor) -> Tensor:
        """The first pass's logits, with no near tie settled."""
        return self._in_batches(self._passes[0].network, pixels)

    @torch.inference_mode()
    def run(
        self, pixels: Tensor, layers: Sequence[str] = (), mask: Mask | None = None, layout: Layout | None = None
    ) -> Outputs:
        """`mask` hides part of the patches from the prediction, but not from a per-patch step."""

        def run_rows(rows: np.ndarray) -> Outputs:
            return self._route(pixels[rows[0] : rows[-1] + 1].to(self.runtime.device), layers, mask, layout)

        with self.runtime.exclusive:
            parts = backing_off(run_rows, np.arange(len(pixels)))
        return parts[0][1] if len(parts) == 1 else in_order(parts)

    def _route(self, pixels: Tensor, layers: Sequence[str], mask: Mask | None, layout: Layout | None) -> Outputs:
        if self._for_blank is None:
            return self._run(pixels, layers, mask, layout)
        is_blank = is_nearly_blank(pixels, self._plain.colour)
        routes = {self: np.flatnonzero(~is_blank), self._for_blank: np.flatnonzero(is_blank)}
        parts = [
            (rows, engine._run(pixels[rows.tolist()], layers, mask, layout))
            for engine, rows in routes.items()
            if len(rows)
        ]
        return in_order(parts)

    def _run(self, pixels: Tensor, layers: Sequence[str], mask: Mask | None, layout: Layout | None) -> Outputs:
        shown = mask(pixels) if mask else pixels
        cells = None
        network = self._passes[0].network
        with self.runtime.turn, self.runtime.repeatable(), collecting(layers) as taken:
            if self._patch_step:
                probabilities = torch.cat([self._after_own_step(*pair) for pair in zip(pixels, shown, strict=True)])
            elif layout and isinstance(network, Segmenter):
                painted = self._in_batches(lambda batch: network.cell_probabilities(batch, *layout), shown)
                probabilities = painted.mean(1)
                cells = painted.cpu().numpy()
            else:
                probabilities = self._without_near_ties(shown, self._passes).softmax(1)
            features = {layer: torch.cat(parts or [torch.empty(0)]).cpu().numpy() for layer, parts in taken.items()}
            result = probabilities.cpu().numpy()
        for layer, values in features.items():
            if len(values) != len(pixels):
                raise Error(f"The layer {layer} does not give one output a patch: choose another.")
        if not np.isfinite(result).all():
            raise Error("The model's outputs are not finite: use a smaller step size, or another model.")
        return Outputs(result, features, blank_levels(pixels) if layers else np.empty(0, int), cells=cells)

    def _without_near_ties(self, pixels: Tensor, passes: Sequence[_Pass]) -> Tensor:
        logits = self._in_batches(passes[0].network, pixels)
        if passes[1:]:
            best = logits.topk(2).values
            # Negated so that an overflow's NaN is redone too.
            unsure = (~(best[:, 0] - best[:, 1] > passes[0].near_tie)).nonzero()[:, 0]
            if len(unsure):
                with collecting(()):
                    logits[unsure] = self._without_near_ties(pixels[unsure], passes[1:])
        return logits

    def _after_own_step(self, patch: Tensor, shown: Tensor) -> Tensor:
        assert self._patch_step is not None
        network = stepped_for(patch, self._plain, self._patch_step, self.runtime.autocast())
        return self._in_batches(tapped(network), shown[None]).softmax(1)

    def _in_batches(self, network: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        outputs = []
        for batch in pixels.split(self.batch_size):
            if self._is_on_cpu:  # on a GPU this worker has the turn
                pause_for_urgent_work()
            outputs.append(network(batch))
        return torch.cat(outputs)

    def chunk_size_for(self, patches: Patches) -> int:
        """A click's few patches are spread over the cores too."""
        return min(self.chunk_size, max(_MIN_CHUNK_PATCHES, len(patches) // 4)) if self._is_on_cpu else self.chunk_size

    def stream(
        self, patches: Patches, layers: Sequence[str] = (), order: Callable[[list], Iterator] = iter
    ) -> Iterator[tuple[np.ndarray, Outputs]]:
        """Each chunk's indices and outputs. `order` decides which chunk is next, and never changes a result."""
        chunks = order(patches.chunks(self.chunk_size_for(patches)))
        run = partial(self.run, layers=layers, layout=patches.layout)
        if self.runtime.is_thread_safe:
            return map_chunks(run, patches, chunks, self.runtime.device)
        # The workers only read, since the caller may be holding the device.
        read = map_chunks(lambda pixels: pixels, patches, chunks, reading_device(self.runtime.device))
        return ((indices, run(pixels)) for indices, pixels in read)

    def classify(self, patches: Patches, layers: Sequence[str] = (), progress: Progress = silent) -> Outputs:
        """Outputs for all intact patches, in their order."""
        parts = []
        done = 0
        for indices, outputs in self.stream(patches, layers):
            parts.append((indices, outputs))
            done += len(indices)
            progress(ProgressUpdate("Classifying", done, len(patches)))
        return in_order(parts)


_engines: WeakKeyDictionary[Network, dict[Runtime, Engine]] = WeakKeyDictionary()


def engine_for(network: Network, runtime: Runtime) -> Engine:
    """The engine is built once, and is freed with the network."""
    engines = _engines.setdefault(network, {})
    if runtime not in engines:
        engines[runtime] = Engine(network, runtime)
    return engines[runtime]
