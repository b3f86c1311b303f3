"""Every public name explains its parameters and its result, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import napari_ttt as ttt


@pytest.mark.parametrize("name", ttt.__all__)
def test_a_public_name_is_documented(name):
    public = getattr(ttt, name)
    text = inspect.getdoc(public)
    assert ">>> " in text.partition("Examples\n--------")[2]
    if inspect.isfunction(public):
        described = text.partition("Parameters\n----------")[2].partition("Examples")[0]
        signature = inspect.signature(public)
        assert [each for each in signature.parameters if not re.search(rf"\b{each}\b", described)] == []
        assert ("Returns\n-------" in text) == (signature.return_annotation not in (None, "None"))


@pytest.mark.parametrize("name", ttt.__all__)
def test_its_example_runs(name, nest, colorectal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ttt": ttt, "slide": nest, "model": colorectal, "region": ttt.Region.box(300, 750, 450, 450)}
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(ttt, name), name, module=False, globs=names):
        runner.run(example)
    assert runner.summarize().failed == 0
