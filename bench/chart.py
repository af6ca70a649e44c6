"""The table of docs/performance.md and the chart of the README, from the latest results."""

import json
import math

from bench.peers import SYSTEMS, WORK

LABELS = dict(zip(SYSTEMS, ["pipeflow", "DataLoader", "tf.data", "datasets", "MindSpore", "Grain"], strict=True))


def _short(rate):
    scale, suffix = (1e6, "M") if rate >= 999_500 else (1e3, "k") if rate >= 999.5 else (1, "")
    return f"{rate / scale:.3g}{suffix}"


def table(results):
    lines = [["Workload", *LABELS.values(), "Ratio", "Goal"], ["---"] + ["--:"] * (len(LABELS) + 2)]
    for name, result in results.items():
        figures = [result["systems"].get(system) for system in LABELS]
        cells = [f"{_short(figure['rate'])} ({figure['megabytes']:,.0f})" if figure else "" for figure in figures]
        goal = f"{result['goal']}×" + ("" if result["ratio"] >= result["goal"] else ", **missed**")
        lines.append([name, *cells, f"**{result['ratio']:.1f}×**", goal])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results):
    """Bars on a logarithmic scale that starts at equal speed, in colours that suit light and dark pages."""
    parts, height = [], 24 * len(results) + 34
    for line, (name, result) in enumerate(results.items()):
        y, width = 44 + 24 * line, max(2, round(105 * math.log(result["ratio"])))
        parts.append(f'<text x="104" y="{y}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="112" y="{y - 13}" width="{width}" height="17" fill="#3b8ed0"/>')
        parts.append(f'<text x="{118 + width}" y="{y}">{result["ratio"]:.1f}× {LABELS[result["peer"]]}</text>')
    title = '<text x="112" y="16" font-weight="bold">Rows a second, against the fastest peer (logarithmic)</text>'
    style = 'font-family="sans-serif" font-size="13" fill="#7d8590"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" {style}>', title, *parts, "</svg>\n"]
    )


def main(words):
    results = json.loads((WORK / "results.json").read_text())
    results = dict(sorted(results.items(), key=lambda item: -item[1]["ratio"]))
    (WORK.parents[1] / "docs" / "speed.svg").write_text(chart(results), "utf-8")
    print(table(results))
    print(
        {LABELS[name]: figure["version"] for result in results.values() for name, figure in result["systems"].items()}
    )
