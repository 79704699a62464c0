"""Every exported layer and loss is documented in the same way, with an example that runs."""

import doctest
import inspect
import re

import pytest
import torch

from tests.nn.examples import EXPORTS, MODULES, example_of

FUNCTIONS = [name for name, value in EXPORTS.items() if inspect.isfunction(value)]
pytestmark = pytest.mark.parametrize("name", [name for name in (*MODULES, *FUNCTIONS) if name != "Layer"])


def test_the_example_runs(name):
    report = []
    results = doctest.DocTestRunner(verbose=False).run(example_of(name), out=report.append)
    assert results.attempted, "The docstring has no example."
    assert not results.failed, "".join(report)


def test_the_docstring_has_a_link_the_shapes_and_an_example(name):
    docstring = EXPORTS[name].__doc__ or ""
    assert [part for part in ("https://", "Shape:\n", "Example:\n") if part not in docstring] == []


def test_the_docstring_describes_every_argument(name):
    export = EXPORTS[name]
    has_no_constructor = export.__init__ is torch.nn.Module.__init__
    arguments = [] if has_no_constructor else inspect.signature(export).parameters
    section = inspect.cleandoc(export.__doc__ or "").partition("Args:\n")[2].partition("\n\n")[0]
    described = re.findall(r"^    \*{0,2}(\w+): \S", section, re.MULTILINE)
    assert sorted(described) == sorted(arguments)
