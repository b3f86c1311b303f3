"""napari-ttt train"""

import shlex
from pathlib import Path

from napari_ttt.cli.options import add_settings, command_parser, given_settings
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.files import require_vacant
from napari_ttt.inference.labelled import read_labelled
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.storage import save_model
from napari_ttt.training.card import write_card
from napari_ttt.training.run import score, train
from napari_ttt.training.settings import TrainingSettings
from napari_ttt.training.split import choose_validation

_RECORDS = {"train": TrainingSettings}


def run(arguments: list[str]) -> int:
    parser = command_parser("train")
    parser.add_argument("data", type=Path, help="a folder of class folders, or a CSV with path and label columns")
    parser.add_argument("--out", type=Path, required=True, help="the model folder to make")
    parser.add_argument("--test", type=Path, help="more labelled patches, scored for the model card")
    parser.add_argument("--test-slides", nargs="+", metavar="SLIDE", help="slides to keep out of training, and score")
    parser.add_argument("--credit", help="whose data this is, for the model card")
    add_settings(parser, _RECORDS)
    options = parser.parse_args(arguments)
    with explaining_invalid("These settings"):
        settings = TrainingSettings(**given_settings(options, _RECORDS))
    runtime = choose_runtime(options.device, options.precision)
    require_vacant(options.out)

    data = read_labelled(options.data)
    held_out = {}
    if options.test:
        held_out[options.test.as_posix()] = test = read_labelled(options.test, data.classes)
        if test.side_px != data.side_px:
            raise Error(f"The test patches are {test.side_px} px and the others {data.side_px} px: use one size.")
    if options.test_slides:
        is_test = data.on_slides(options.test_slides)
        if is_test.all():
            raise Error("Every slide is a test slide: leave some to train on.")
        held_out[f"slides {', '.join(options.test_slides)}"], data = (
            data.subset(is_test),
            data.subset(~is_test),
        )
    is_validation = choose_validation(data, settings.validation, settings.seed)
    if is_validation.any():
        held_out["validation"], data = data.subset(is_validation), data.subset(~is_validation)

    with progress_bar() as progress:
        model = train(options.out.resolve().name, data, settings, runtime, progress)
        scores = [score(name, model, patches, runtime, progress) for name, patches in held_out.items()]
    command = shlex.join(["napari-ttt", "train", *arguments])
    save_model(model, options.out, write_card(model, len(data), scores, runtime, command, options.credit))
    for result in scores:
        print(f"{result.name}: balanced accuracy {result.balanced_accuracy:.1%} on {len(result.labels):,} patches")
    print(f"Saved {options.out}")
    return 0
