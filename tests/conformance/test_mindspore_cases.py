"""Small programs, with what MindSpore 2.10 returned for them."""

import json
from pathlib import Path

import numpy as np
import pytest

import pipeflow as pf

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]


def outcome(case, folder):
    names = {"ds": pf, "np": np, "vision": pf.vision, "text": pf.text, "transforms": pf.transforms, "tmp": str(folder)}
    exec(case["code"], names)
    return eval(case.get("expr", "list(d.create_dict_iterator(num_epochs=1, output_numpy=True))"), names)


def assert_cell(cell, recorded, tolerance):
    if isinstance(cell, dict):
        assert list(cell) == list(recorded)
        for name in cell:
            assert_cell(cell[name], recorded[name], tolerance)
        return
    array = np.asarray(cell)
    assert list(array.shape) == recorded["shape"]
    if recorded["dtype"] == "str":
        assert array.tolist() == recorded["data"]
    else:
        assert array.dtype == recorded["dtype"]
        np.testing.assert_allclose(array.astype(float), recorded["data"], rtol=0 if tolerance else 1e-5, atol=tolerance)


@pytest.mark.filterwarnings("ignore::pipeflow.PipeflowWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, tmp_path):
    if case.get("error"):
        with pytest.raises((ValueError, TypeError)):
            outcome(case, tmp_path)
    elif "expr" in case:
        assert json.loads(json.dumps(outcome(case, tmp_path), default=lambda array: array.tolist())) == case["value"]
    else:
        for row, recorded in zip(outcome(case, tmp_path), case["expect"], strict=True):
            assert_cell(row, recorded, case.get("atol", 0))
