import timm
import torch
from qtpy.QtWidgets import QFileDialog
from torch import nn

from napari_ttt.models.foreign.description import ModelDescription

BASICS = {
    "architecture": "test_resnet",
    "classes": "a,b",
    "patch_px": "64",
    "mpp": "1",
    "mean": "0,0,0",
    "std": "1,1,1",
}


def test_the_form_asks_which_weights_and_then_which_activation(quick, tmp_path, monkeypatch):
    student, teacher = (timm.create_model("test_resnet", num_classes=2) for _ in range(2))
    sets = {"student": student.state_dict(), "teacher": nn.Sequential(teacher, nn.Sigmoid()).state_dict()}
    torch.save(sets, tmp_path / "both.pt")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "both.pt"), ""))
    row = quick.dock.slide.model_row
    quick.choose(row.models, "From a file of weights…")
    for question, answers in [
        ("do not give", BASICS),
        ("several sets of weights (student, teacher.0)", {"weights": "teacher"}),
        ("a softmax or a sigmoid", {"activation": "sigmoid"}),
    ]:
        quick.wait()
        assert question in row.dialog.message.text()
        assert row.dialog.fields.keys() == ModelDescription.model_fields.keys()
        for name, text in answers.items():
            row.dialog.fields[name].setText(text)
        row.dialog.accept()
    quick.wait()
    assert quick.state.model.classes == ["a", "b", "none of these"]
    assert torch.equal(quick.state.model.network.classifier.weight[:2], teacher.fc.weight)
    assert "Took the weights in teacher.0, and set aside student." in quick.message
