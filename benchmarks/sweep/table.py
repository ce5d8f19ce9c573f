"""The sweep's figures as Markdown."""

import statistics

from benchmarks.sweep.jobs import INTERFACES

SIZES = "small", "large"


def ratio(cell, size):
    ours, plain = cell[size]
    return plain / ours


def shown(value):
    return f"{value:.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 1 else f"**{value:.2f}**"


def row(*cells):
    return "|" + "|".join(cells) + "|"


def line(title, cells):
    def text(cell):
        return cell.get("fault") or "/".join(shown(ratio(cell, size)) for size in SIZES)

    return row(title, *(text(cells[name]) if name in cells else "" for name in INTERFACES))


def header():
    return row("Small/large", *INTERFACES), row("---", *["--:"] * len(INTERFACES))


def means(figures):
    def mean(name, size):
        cells = [each[name] for each in figures.values() if size in each.get(name, ())]
        return shown(statistics.geometric_mean(ratio(c, size) for c in cells)) if cells else ""

    return row("Geometric mean", *("/".join(mean(n, size) for size in SIZES) for n in INTERFACES))


def whole(figures):
    return [*header(), *(line(title, cells) for title, cells in figures.items()), means(figures)]
