"""Asking before a person's work is lost."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMessageBox, QWidget


def confirm(parent: QWidget, title: str, text: str, losing: str, keeping: str) -> bool:
    """Whether the user pressed `losing`. Enter and Escape both keep the work."""
    box = QMessageBox(parent, windowTitle=title, textFormat=Qt.TextFormat.PlainText, text=text)
    box.setIcon(QMessageBox.Icon.Warning)
    lose = box.addButton(losing, QMessageBox.ButtonRole.DestructiveRole)
    box.setDefaultButton(box.addButton(keeping, QMessageBox.ButtonRole.RejectRole))
    box.exec()
    box.deleteLater()
    return box.clickedButton() is lose
