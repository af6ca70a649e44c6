import os
import time
from pathlib import Path

import jupyter_client
import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_keeps_its_outputs_and_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(path, 4)
    had_output = [bool(cell.get("outputs")) for cell in notebook.cells]
    nbclient.NotebookClient(notebook, timeout=180, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(had_output) and [bool(cell.get("outputs")) for cell in notebook.cells] == had_output


def test_workers_in_a_kernel_follow_redefinitions_and_survive_an_interrupt(tmp_path):
    manager, client = jupyter_client.manager.start_new_kernel(cwd=os.fspath(tmp_path))

    def run(code):
        printed = []
        reply = client.execute_interactive(
            code, timeout=60, output_hook=lambda m: printed.append(m["content"].get("text", ""))
        )
        return "".join(printed).strip() or "\n".join(reply["content"].get("traceback", []))

    try:
        run("import pathlib, time, pipeflow as pf\ndef change(x):\n    return x + 1")
        run("data = pf.RangeDataset(3).map(lambda x: change(x), num_parallel_workers=2, python_multiprocessing=True)")
        show = "print([int(row['index']) for row in data.create_dict_iterator(output_numpy=True)])"
        assert run(show) == "[1, 2, 3]"
        run("def change(x):\n    return {}['a line of the cell']['is shown']")
        assert "['is shown']" in run(show)
        run("def change(x):\n    pathlib.Path('stuck').touch()\n    time.sleep(600)")
        client.execute(show, stop_on_error=False)
        while not (tmp_path / "stuck").exists():
            time.sleep(0.02)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=10)["content"]["ename"] == "KeyboardInterrupt"
        run("def change(x):\n    return x * 10")
        assert run(show) == "[0, 10, 20]"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
