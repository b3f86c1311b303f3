"""A patch classifier with all that is needed to run it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.models.colour import ColourMap, ColourTransform
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.history import History, Report, reports_in
from napari_ttt.models.network import Network
from napari_ttt.models.parts import Encoder, Head
from napari_ttt.models.pixelcnn import PixelCNN
from napari_ttt.models.reference import Reference
from napari_ttt.models.sharing import named_tensors, sha256_of
from napari_ttt.models.translator import StainGenerator


@dataclass(frozen=True, eq=False)
class Model:
    """A colour transform, an encoder and a head, with the profile of their training data and their history.

    A model is never changed. `adapt` and `profile` give a new one, which shares every part that they leave alone.
    Get one from `load_model`, since the constructor is not public.

    Attributes
    ----------
    name : str
        What messages call it: its published name, or that of its folder or file.
    classes : list of str
        The names of the classes, in the order of the probabilities.
    colour, encoder, head
        The three parts, each with a `fingerprint` of its own content. `colour` is None where there is none.
    fingerprint : str
        The SHA-256 of the whole model, by which results name it.
    report : Report or None
        What the last adaptation did: `method`, `settings`, `seed`, `summary`, `declined` and `losses`.
    history : tuple
        A step for each call of `adapt` or `profile` that led to it, oldest first.
    notes : tuple of str
        What was chosen for the user while it was loaded.

    Examples
    --------
    >>> model.classes[-2:]
    ['stroma', 'tumour']
    >>> adapted = ttt.adapt(slide, model, region, "reinhard")
    >>> adapted.encoder is model.encoder, adapted.colour is model.colour
    (True, False)
    >>> adapted.unadapted().fingerprint == model.fingerprint
    True
    """

    name: str
    config: ModelConfig = field(repr=False)
    network: Network = field(repr=False)
    profile: Reference | None = field(default=None, repr=False)  # of the source, as the unadapted encoder sees it
    report: Report | None = None
    pixelcnn: PixelCNN | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    history: History = field(default=(), repr=False)
    # The bundled, zoo or hub model that it comes from. `name` may be a user's file's, and so is never saved.
    published_name: str | None = field(default=None, repr=False)
    # The network's tensors that adapting replaced, by name. None where its folder did not keep them.
    original_weights: Mapping[str, Tensor] | None = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # The network decides these keys, which tell a reader of config.json which parts to build.
        described = {
            "has_colour_map": isinstance(self.colour, ColourMap),
            "has_translator": isinstance(self.colour, StainGenerator),
            "patch_step": self.network.patch_step,
            "spares_blank_patches": self.network.spares_blank_patches,
        }
        if any(getattr(self.config, key) != value for key, value in described.items()):
            object.__setattr__(self, "config", self.config.model_copy(update=described))

    @property
    def colour(self) -> ColourTransform | None:
        return self.network.colour

    @property
    def encoder(self) -> Encoder:
        return self.network.encoder_part

    @property
    def head(self) -> Head:
        return self.network.classifier

    @property
    def classes(self) -> list[str]:
        return list(self.config.class_names)

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the configuration and the weights."""
        tensors = named_tensors(self.network)
        names = list(tensors)
        # Stored results hold both orders: the colour transform is first for a folder with no history, and else last.
        if sum(not report.declined for report in reports_in(self.history)) == len(self.config.adapted_by):
            names.sort(key=lambda name: name.startswith("colour."))
        return sha256_of((tensors[name] for name in names), self.config.model_dump_json())

    @cached_property
    def profile_fingerprint(self) -> str:
        """The SHA-256 of the profile and the PixelCNN, which change no map of the model as it is."""
        arrays = []
        if self.profile:
            arrays += [self.profile.colours, self.profile.strata, self.profile.optical_densities]
        if self.pixelcnn:
            arrays.append(self.pixelcnn.source)
        return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()

    def unadapted(self) -> Self:
        """The model as it was before any adaptation, which is how tissue of the source domain must be seen."""
        if not self.config.adapted_by:
            return self
        if self.original_weights is None:
            raise Error(
                f"{self.name} was adapted by {', '.join(self.config.adapted_by)} and saved without its original "
                "weights, which tissue like the training data must be seen with: adapt the original model again."
            )
        return replace(
            self,
            config=self.config.model_copy(update={"adapted_by": ()}),
            network=self.network.unadapted(self.original_weights),
            report=None,
            history=tuple(step for step in self.history if step.kind != "adaptation"),
            original_weights={},
        )

    def after_method(self, method: str, network: Network) -> Self:
        """The model with the network that a method made from its own. That network is made to share what it can."""
        network.share_unchanged(self.network)
        original_weights = None
        if self.original_weights is not None:
            new = named_tensors(network)
            replaced = {name: old for name, old in named_tensors(self.network).items() if new[name] is not old}
            original_weights = {**replaced, **self.original_weights}
        config = self.config.model_copy(update={"adapted_by": (*self.config.adapted_by, method)})
        return replace(self, config=config, network=network, original_weights=original_weights)

    def require_profile(self, purpose: str) -> Reference:
        if self.profile is None:
            raise Error(
                f"{purpose} needs a profile of the training data and {self.name} has none: "
                "make one with napari-ttt profile, or ttt.profile in Python."
            )
        return self.profile

    def require_pixelcnn(self) -> PixelCNN:
        if self.pixelcnn is None:
            raise Error(
                f"{self.name} has no PixelCNN: add one with napari-ttt profile --pixelcnn-steps 4000, "
                "or ttt.profile with pixelcnn_steps=4000 in Python."
            )
        return self.pixelcnn
