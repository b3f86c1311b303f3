from .adaptation.api import adapt as adapt
from .context.sweep import ablate_context as ablate_context
from .errors import Error as Error
from .inference.prediction import predict as predict
from .models.storage import load_model as load_model
from .shift.measure import measure_shift as measure_shift
from .slides.region import Region as Region
from .slides.slide import open_slide as open_slide

__version__: str
