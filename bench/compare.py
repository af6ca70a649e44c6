"""Workloads on pipeflow and its peers, side by side."""

import importlib
import json
import math
import os
import statistics
import subprocess
import sys

from bench.peers import SYSTEMS, WORK, python_of

QUIET = {"HF_DATASETS_OFFLINE": "1", "NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3", "GLOG_v": "3"}


def in_process(module, *arguments, python=sys.executable):
    """The JSON on the last line that the module prints."""
    command = [python, "-m", module, *map(str, arguments)]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=os.environ | QUIET,
        cwd=WORK.parents[1],
        timeout=900,
        start_new_session=True,
    )
    if not done.stdout.rstrip().endswith("}"):
        raise RuntimeError(f"{module} {arguments} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def print_medians(case, runs):
    figures = ", ".join(f"{name} {statistics.median(run[name] for run in runs):,.4g}" for name in runs[0])
    print(f"{' '.join(map(str, case)):26}{figures}", flush=True)


def prepared(name):
    workload, folder = importlib.import_module(f"bench.workloads.{name}"), WORK / "inputs" / name
    if not (folder / ".ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        workload.prepare(folder)
        (folder / ".ready").touch()
    return workload


def _runner(name, system):
    return lambda settings, *mode: in_process(
        "bench.measure", name, system, json.dumps(settings), *mode, python=python_of(system)
    )


def check(name, systems):
    """Every system must give the rows that pipeflow gives. Random augmentation changes the values, not the ids."""
    workload, expected = prepared(name), None
    for system in _able(workload, systems):
        found = _runner(name, system)(_settings(workload, system)[0], "check")["summary"]
        found = found[:2] if getattr(workload, "RANDOM_VALUES", False) else found
        expected = expected or found
        if not all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(found, expected, strict=True)):
            raise SystemExit(f"{name}: {system} gives {found} where pipeflow gives {expected}")
    print(f"{name}: the same rows from {', '.join(_able(workload, systems))}", flush=True)


def _able(workload, systems):
    return [s for s in SYSTEMS if (s in systems or s == "pipeflow") and hasattr(workload, s) and python_of(s)]


def _settings(workload, system):
    return getattr(getattr(workload, system), "settings", [{}])


def compare(name, systems, repeats):
    """Each setting runs once. Pipeflow, and any peer at over half the fastest peer's speed, then repeat their best."""
    workload, runs = prepared(name), {}
    for system in _able(workload, systems):
        tried = [_runner(name, system)(settings) | {"settings": settings} for settings in _settings(workload, system)]
        runs[system] = [max(tried, key=lambda result: result["rate"])]
    fastest = max((results[0]["rate"] for system, results in runs.items() if system != "pipeflow"), default=0)
    for _ in range(repeats - 1):
        for system, results in runs.items():
            if system == "pipeflow" or results[0]["rate"] > fastest / 2:
                results.append(_runner(name, system)(results[0]["settings"]))
    figures = {
        system: results[0]
        | {key: statistics.median(r[key] for r in results) for key in ("rate", "megabytes")}
        | {"runs": len(results)}
        for system, results in runs.items()
    }
    peer = max(figures.keys() - {"pipeflow"}, key=lambda system: figures[system]["rate"], default=None)
    ratio = figures["pipeflow"]["rate"] / figures[peer]["rate"] if peer else math.nan
    verdict = "met" if ratio >= workload.GOAL else "MISSED"
    print(f"{name}: {ratio:.1f}× {peer}; the goal of {workload.GOAL}× is {verdict}")
    for system, result in figures.items():
        print(
            f"  {system:11}{result['rate']:>14,.0f} rows/s{result['megabytes']:>8,.0f} MB  {result['settings'] or ''}",
            flush=True,
        )
    return {"goal": workload.GOAL, "ratio": ratio, "peer": peer, "systems": figures}
