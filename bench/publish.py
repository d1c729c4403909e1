"""Puts the GPU results of one run of compare.py into a page, as a table and a chart."""

import argparse
import json
import re
import statistics
from dataclasses import dataclass
from html import escape
from pathlib import Path

from compare import TABLES, TITLES, Result, figure, read_result, table_lines

BEGIN, END = "<!-- written by bench/publish.py -->", "<!-- end -->"
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555"]
OURS, PEERS = TABLES["GPU"]


@dataclass
class Row:
    label: str
    floor: float
    microseconds: dict[str, float]


def rows_of(sizes: dict[str, float], results: dict[str, Result]) -> tuple[list[Row], float]:
    """Also returns the ceiling, in bytes a microsecond."""
    times = {
        name: {
            r: result.microseconds[name]
            for r, result in results.items()
            if name in result.microseconds
        }
        for name in sizes
    }
    stream = next(name for name in sizes if name.startswith("ceiling/"))
    ceiling = sizes[stream] / min(times.pop(stream).values())
    labels = {name: " ".join(name.split("/")[1::2]) for name in times}
    return [Row(labels[name], sizes[name] / ceiling, times[name]) for name in times], ceiling


def lead(rows: list[Row], ours: str, peer: str) -> str:
    shared = [row.microseconds for row in rows if {ours, peer} <= row.microseconds.keys()]
    ratios = [times[peer] / times[ours] for times in shared]
    return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else ""


def table(rows: list[Row], runners: list[str]) -> list[str]:
    body = [
        [row.label, figure(row.floor), *(figure(row.microseconds.get(r)) for r in runners)]
        for row in rows
    ]
    for ours in filter(OURS.__contains__, runners):
        leads = [lead(rows, ours, runner) if runner in PEERS else "" for runner in runners]
        body.append([f"**{TITLES[ours]}'s lead, geometric mean**", "", *leads])
    return table_lines(["case", "floor", *(TITLES[runner] for runner in runners)], body)


def chart(rows: list[Row], runners: list[str], card: str) -> str:
    """A dot for each runner and case, at its share of the ceiling. Ours are filled."""
    left, width, top, pitch = 330, 480, 76, 18
    bottom = top + pitch * len(rows)

    def text(x: float, y: float, words: str, anchor: str) -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def line(x1: float, y1: float, x2: float, y2: float) -> str:
        return f'<path d="M{x1:.0f} {y1:.0f}L{x2:.0f} {y2:.0f}" stroke="#e4e4e4"/>'

    def dot(x: float, y: float, runner: str) -> str:
        colour = COLOURS[runners.index(runner) % len(COLOURS)]
        fill = colour if runner in OURS else "none"
        return f'<circle cx="{x:.1f}" cy="{y:.0f}" r="4" fill="{fill}" stroke="{colour}"/>'

    parts = [text(10, 20, f"Share of the memory's ceiling on an {card}: more is faster", "start")]
    for index, runner in enumerate(runners):
        x = 16 + 125 * index
        parts += [dot(x, 42, runner), text(x + 9, 46, TITLES[runner], "start")]
    for percent in range(0, 101, 25):
        x = left + width * percent // 100
        parts += [
            line(x, top - pitch / 2, x, bottom),
            text(x, bottom + 14, f"{percent}%", "middle"),
        ]
    for index, row in enumerate(rows):
        y = top + pitch * index
        parts += [text(left - 10, y + 4, row.label, "end"), line(left, y, left + width, y)]
        parts += [
            dot(left + width * row.floor / time, y, r) for r, time in row.microseconds.items()
        ]
    size = f'width="{left + width + 40}" height="{bottom + 26}"'
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([header, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", type=Path, help="compare.py's folder, such as build/bench/results"
    )
    parser.add_argument(
        "page", type=Path, help="Markdown with the two markers; the chart goes beside it"
    )
    args = parser.parse_args()

    run = json.loads((args.results / "run.json").read_text())
    found = {
        r: read_result(args.results / f"{r}.json") for r in OURS + PEERS if r in run["runners"]
    }
    results = {runner: result for runner, result in found.items() if result and result.microseconds}
    if "cuda" not in results and "vulkan" not in results:
        parser.error(f"{args.results} has no results from a GPU")
    rows, ceiling = rows_of(run["bytes"], results)
    runners = list(results)
    card = re.sub(r"^cuda:\d+ ", "", results[runners[0]].device)
    picture = args.page.with_suffix(".svg")
    lines = [
        f"`{run['command']}` on an {card}, in microseconds.",
        f"The ceiling was {figure(ceiling / 1e3)} GB/s.\n",
        *table(rows, runners),
        f"\n![Each time as a share of the ceiling]({picture.name})",
    ]
    before, begin, rest = args.page.read_text().partition(BEGIN)
    if END not in rest:
        parser.error(f"{args.page} lacks {BEGIN} or {END}")
    args.page.write_text("\n".join([before + begin, *lines, rest[rest.index(END) :]]))
    picture.write_text(chart(rows, runners, card))


if __name__ == "__main__":
    main()
