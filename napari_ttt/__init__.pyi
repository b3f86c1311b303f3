from .adaptation.api import adapt as adapt
from .analysis.api import analyse as analyse
from .analysis.loading import load_results as load_results
from .cohort.runner import run_cohort as run_cohort
from .context.sweep import ablate_context as ablate_context
from .errors import Error as Error
from .evaluation.api import evaluate as evaluate
from .inference.prediction import predict as predict
from .models.loading import load_model as load_model
from .models.pixelcnn import load_pixelcnn as load_pixelcnn
from .models.storage import save_model as save_model
from .reports.report import write_report as write_report
from .shift.likelihood import map_likelihood as map_likelihood
from .shift.likelihood import measure_likelihood as measure_likelihood
from .shift.maps import map_shift as map_shift
from .shift.measure import measure_shift as measure_shift
from .slides.annotations.reading import read_annotations as read_annotations
from .slides.opening import open_slide as open_slide
from .slides.region import Region as Region
from .training.api import train as train
from .training.pixelcnn import train_pixelcnn as train_pixelcnn
from .training.profile import profile as profile
from .training.studies import leave_one_domain_out as leave_one_domain_out
from .training.studies import sweep_task_weight as sweep_task_weight
from .training.translation import train_translator as train_translator

__version__: str
