from .adaptation.api import adapt as adapt
from .analysis.api import analyse as analyse
from .analysis.loading import load_results as load_results
from .cohort.runner import run_cohort as run_cohort
from .context.sweep import ablate_context as ablate_context
from .errors import Error as Error
from .inference.prediction import predict as predict
from .models.loading import load_model as load_model
from .models.pixelcnn_file import load_pixelcnn as load_pixelcnn
from .reports.report import write_report as write_report
from .shift.likelihood import map_likelihood as map_likelihood
from .shift.likelihood import measure_likelihood as measure_likelihood
from .shift.maps import map_shift as map_shift
from .shift.measure import measure_shift as measure_shift
from .slides.annotations.reading import read_annotations as read_annotations
from .slides.opening import open_slide as open_slide
from .slides.region import Region as Region
from .training.derived_models import save_model as save_model

__version__: str
