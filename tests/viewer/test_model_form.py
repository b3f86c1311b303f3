import timm
import torch
from torch import nn

from napari_ttt.models.foreign.description import ModelDescription

BASICS = {"architecture": "test_resnet", "classes": "a,b", "patch_px": "64", "mpp": "1,0"}


def test_the_form_asks_for_what_a_file_does_not_say_until_it_fits(quick, tmp_path, answer):
    student, teacher = (timm.create_model("test_resnet", num_classes=3) for _ in range(2))
    sets = {"student": student.state_dict(), "teacher": nn.Sequential(teacher, nn.Sigmoid()).state_dict()}
    torch.save(sets, tmp_path / "both.pt")
    row = quick.dock.slide.model_row
    assert row.models.findText("Download from WSInfer: breast-tumor-resnet34.tcga-brca") > 0
    answer(tmp_path / "both.pt")
    quick.choose(row.models, "From a file of weights…")
    for question, answers in [
        ("do not give", BASICS),
        ("several sets of weights (student, teacher.0)", {"weights": "teacher"}),
        ("fc.weight is (3, 96)", {"classes": "a, b, c"}),
        ("a softmax or a sigmoid", {"activation": "sigmoid"}),
    ]:
        quick.wait()
        assert question in row.dialog.message.text()
        assert row.dialog.fields.keys() == ModelDescription.model_fields.keys()
        for name, text in answers.items():
            row.dialog.fields[name].setText(text)
        quick.choose(row.dialog.presets, "ImageNet's")
        row.dialog.accept()
    quick.wait()
    model = quick.state.model
    assert (row.models.currentText(), model.classes) == ("both", ["a", "b", "c", "none of these"])
    assert torch.equal(model.network.classifier.weight[:3], teacher.fc.weight)
    assert "Took the weights in teacher.0, and set aside student." in quick.message

    quick.shift_click(380, 350)
    quick.wait()
    assert "napari-ttt profile" in quick.dock.shift.headline.text()
    assert quick.state.result.sweep.is_complete
