"""A pytest plugin that runs each docstring's example in an empty folder, with `np` and `cl`."""

import numpy as np
import pytest

import cylogit as cl


@pytest.fixture(autouse=True)
def _example_setting(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(np=np, cl=cl)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
