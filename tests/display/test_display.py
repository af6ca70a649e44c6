import os
import shutil
import subprocess

import numpy as np
import pytest
from skimage import data as photos

import pipeflow as pf
from pipeflow import vision

ATTACK = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"


def test_showing_a_dataset_runs_and_reads_nothing(tmp_path):
    (tmp_path / "broken.parquet").write_text("not Parquet")
    calls = []
    for source in (
        pf.GeneratorDataset(lambda: calls.append(1)),
        pf.ParquetDataset(tmp_path),
        pf.ParquetDataset(tmp_path, streaming=True),
    ):
        data = source.map(calls.append).cache().window(2, by="x").batch(4)
        assert all(
            "batch(batch_size=4)" in shown and "not counted" in shown for shown in (repr(data), data._repr_html_())
        )
    assert "map(append)" in data.explain() and calls == []
    assert repr(pf.RangeDataset(5000) + pf.RangeDataset(1)).startswith("Dataset: 5,001 rows, indexed; columns index\n")


def test_a_preview_shortens_text_and_sequences_and_tells_the_padding():
    data = pf.NumpySlicesDataset({"text": ["long " * 99, "b\n"], "ids": [list(range(50)), [1] * 10]})
    assert "…" in repr(data.preview()) and "int64[50]" in repr(data.preview())
    assert len(repr(data.preview()).splitlines()) == 4 and max(map(len, repr(data.preview()).splitlines())) < 110
    assert "40% padding" in repr(data.padded_batch(2).preview()) and "mask" not in repr(data.padded_batch(2).preview())
    assert 'alt="data against padding"' in data.bucket_by_length("ids", batch_size=2).take(1).preview()._repr_html_()
    assert repr(data.take(0).preview()) == "(no rows)"


def test_a_preview_has_thumbnails_of_raw_normalised_and_batched_images():
    images = pf.NumpySlicesDataset({"image": [photos.chelsea()] * 2})
    normalised = images.map([vision.Normalize([120] * 3, [60] * 3), vision.HWC2CHW()])
    for data in (images, normalised, normalised.batch(2), images.map(vision.ToPIL())):
        assert data.preview()._repr_html_().count('alt="image"') == 2
    assert "<img" not in pf.NumpySlicesDataset(np.ones((2, 50))).preview()._repr_html_()


def test_users_text_stays_text_in_a_browser(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    short = "<script>document.title='ran'</script>"
    data = pf.GeneratorDataset([{ATTACK: short, "nest": {short: [short]}, "raw": b"<script>"}]).rename(
        ATTACK, ATTACK + "2"
    )
    page = (
        "<title>safe</title>"
        + data._repr_html_()
        + data.preview()._repr_html_()
        + data.batch(1).preview()._repr_html_()
    )
    (tmp_path / "page.html").write_text('<meta charset="utf-8">' + page, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        browser,
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>safe</title>" in shown and "<script" not in shown and "<img" not in shown
    assert shown.count("<table>") == 2 and "&lt;script&gt;document.title='ran'&lt;/script&gt;" in shown
