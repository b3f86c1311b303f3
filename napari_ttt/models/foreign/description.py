"""What a model's files may not say, and its user must."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat

from napari_ttt.errors import Error, on_command_line, option_name
from napari_ttt.models.config import MAX_CLASSES, PatchSide


def _listed(value: Any) -> Any:
    """Typed text is a list, with commas or semicolons between its items."""
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.strip("()[] ").split(";" if ";" in value else ",") if item.strip()]


def _decimal(value: Any) -> Any:
    return value.replace(",", ".") if isinstance(value, str) else value


Activation = Literal["softmax", "sigmoid"]
_OPTIONAL = ("input_px", "centre_px", "activation", "weights")
_Positive = Annotated[PositiveFloat, BeforeValidator(_decimal)]
_Share = Annotated[float, BeforeValidator(_decimal), Field(ge=0, le=1)]


class ModelDescription(BaseModel):
    """The keywords of `load_model`, the dock's form and the options of napari-ttt import."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    architecture: str | None = Field(None, description="its name in timm or torchvision, such as resnet18 or swin_t")
    classes: (
        Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1, max_length=MAX_CLASSES)] | None
    ) = Field(None, description="their names in the order of the outputs, between commas; one name for one logit")
    patch_px: PatchSide | None = Field(None, description="a training patch's side, before any resizing")
    mpp: _Positive | None = Field(None, description="µm per pixel of those patches")
    mean: Annotated[tuple[_Share, _Share, _Share], BeforeValidator(_listed)] | None = Field(
        None, description="subtracted from RGB in 0 to 1: 0.485, 0.456, 0.406 for ImageNet's, or 0, 0, 0 for none"
    )
    std: Annotated[tuple[_Positive, _Positive, _Positive], BeforeValidator(_listed)] | None = Field(
        None, description="then divided by: 0.229, 0.224, 0.225 for ImageNet's, or 1, 1, 1 for none"
    )
    input_px: PatchSide | None = Field(None, description="optional: the side that patches are resized to")
    centre_px: PatchSide | None = Field(None, description="optional: the middle square that a label describes")
    activation: Activation | None = Field(
        None, description="optional: softmax, or sigmoid where each output was trained as a yes or no of its own"
    )
    weights: str | None = Field(None, description="optional: which of a checkpoint's sets, such as state_dict")

    def over(self, known: "ModelDescription") -> "ModelDescription":
        return known.model_copy(update=self.model_dump(exclude_none=True))

    @property
    def missing(self) -> list[str]:
        return [name for name, value in self if value is None and name not in _OPTIONAL]

    def require(self, name: str) -> None:
        missing = self.missing
        if missing:
            raise IncompleteDescription(f"The files of {name} do not give its {', '.join(missing)}", self, missing)


class IncompleteDescription(Error):
    """The model can be loaded once the user gives the keywords in `wanted`."""

    def __init__(self, cause: str, known: ModelDescription, wanted: list[str]) -> None:
        options = [option_name(keyword) for keyword in wanted]
        if on_command_line.get():
            way_out = f"give {' '.join(options)} to napari-ttt import, which makes a model folder"
        else:
            way_out = f"pass {', '.join(options)} to load_model, or make a model folder with napari-ttt import"
        super().__init__(f"{cause}: {way_out}.")
        self.cause = cause
        self.known = known
        self.wanted = wanted
