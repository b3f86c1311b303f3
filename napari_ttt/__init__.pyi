from .adaptation.api import adapt as adapt
from .context.sweep import ablate_context as ablate_context
from .errors import Error as Error
from .inference.prediction import predict as predict
from .models.loading import load_model as load_model
from .models.pixelcnn import load_pixelcnn as load_pixelcnn
from .models.storage import save_model as save_model
from .shift.likelihood import map_likelihood as map_likelihood
from .shift.likelihood import measure_likelihood as measure_likelihood
from .shift.maps import map_shift as map_shift
from .shift.measure import measure_shift as measure_shift
from .slides.annotations.reading import read_annotations as read_annotations
from .slides.opening import open_slide as open_slide
from .slides.region import Region as Region
from .training.profile import profile as profile

__version__: str
