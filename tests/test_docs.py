"""The examples in docstrings and in the manual run, and editors see the whole interface."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import jedi
import mypy.api
import numpy as np
import pytest
import torch
from helpers import run_script

import pipeflow as pf

ROOT = Path(__file__).parents[1]
NAMES = {
    "pf": pf,
    "np": np,
    "torch": torch,
    "Path": Path,
    "vision": pf.vision,
    "text": pf.text,
    "transforms": pf.transforms,
}
MODULES = [pf, *(importlib.import_module(found.name) for found in pkgutil.walk_packages(pf.__path__, "pipeflow."))]
EXAMPLES = [test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python\n" in page.read_text("utf-8")
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs = dict(NAMES)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_every_public_name_has_an_example():
    public = [
        getattr(module, name)
        for module in (pf, pf.config, pf.vision, pf.text, pf.transforms)
        for name in module.__all__
    ]
    for kind in (pf.Dataset, pf.DatasetIterator, pf.ImageFolderDataset, pf.text.Vocab):
        public += [getattr(kind, name) for name in vars(kind) if not name.startswith("_")]
    assert [item for item in public if not inspect.ismodule(item) and ">>>" not in (item.__doc__ or "")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    """A page's blocks run in order, as one program. A comment that starts with -> gives what its line prints."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    printed = iter(run_script(tmp_path, code)[0].splitlines())
    assert [line for line in re.findall(r"# -> (.*)", code) if line not in printed] == []


def test_completion_and_a_type_checker_see_the_arguments_of_chained_methods(tmp_path, monkeypatch):
    chain = "import pipeflow as pf\npf.RangeDataset(9).shuffle().map(abs)"
    for call, argument in (
        ("batch(2, ", "ragged="),
        ("padded_batch(2, ", "masks="),
        ("create_dict_iterator(", "device="),
    ):
        assert argument in [found.name for found in jedi.Interpreter(f"{chain}.{call}", [{}]).complete()]
    assert "num_shards=" in [found.name for found in jedi.Interpreter(f"{chain}\npf.CSVDataset('a', ", [{}]).complete()]
    (tmp_path / "user.py").write_text(
        f"{chain}.padded_batch(2, masks=True).create_dict_iterator(seed=1)\n{chain}.padded_batch(2, pad_side='up')"
    )
    monkeypatch.chdir(ROOT)
    report = mypy.api.run([str(tmp_path / "user.py"), "--follow-imports=silent"])[0]
    assert "user.py:4" in report and "pad_side" in report and "Found 1 error" in report


def test_the_demo_learns_from_a_file(tmp_path):
    (tmp_path / "lines.txt").write_text("".join(f"line number {'very ' * (n % 9)}long\n" for n in range(300)))
    out = run_script(tmp_path, "from pipeflow.demo import main; main()", "lines.txt")[0]
    losses = list(map(float, re.search(r"held-out lines: (.*)", out)[1].split(" -> ")))
    assert losses[-1] < losses[0] / 2 and "Padding" in out and "DataLoader" in out
