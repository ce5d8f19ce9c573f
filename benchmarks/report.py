"""A run's figures as Markdown."""

import collections
import dataclasses
import re
import statistics
import textwrap
from collections.abc import Sequence

from benchmarks import accuracy
from benchmarks.networks import NETWORKS
from benchmarks.workloads import WORKLOADS, networks

MOST_TRANSLATION_SECONDS, MOST_TRANSLATION_WEIGHTS = 5, 3


@dataclasses.dataclass(frozen=True)
class Column:
    """Of the networks' table: a contender's speed over the best of `others`, and its targets."""

    title: str
    contender: str
    others: Sequence
    least: float = 0
    least_mean: float = 0
    # A network counts towards the mean and the targets if it has so much work, and ran so.
    least_flops: float = 0
    precision: str | None = None

    def target(self):
        parts = {
            f"{self.least_mean:g}x": self.least_mean,
            f"none under {self.least:g}x": self.least,
            f"from {self.least_flops / 1e6:g} MFLOP": self.least_flops,
            f"where {self.precision} ran": self.precision,
        }
        return "; ".join(text for text, is_set in parts.items() if is_set)


def speed(figure):
    return statistics.median(rows / seconds for rows, seconds in figure["runs"])


# How each is read from a figure, and whether more is better.
MEASURES = {
    "speed": (speed, True),
    "memory": (lambda figure: figure["peak_bytes"], False),
    "cold start": (lambda figure: figure["cold"], False),
}


def sound(figures):
    """Those that ran to the end with the right results, by name."""
    return {figure["name"]: figure for figure in figures if "fault" not in figure}


def ratio(figures, contender, others, measure="speed"):
    """A contender's figure over the best of the others', and who that is; None if they lack."""
    figures, (value, more_is_better) = sound(figures), MEASURES[measure]
    rivals = [figures[name] for name in others if name in figures]
    if contender not in figures or not rivals:
        return None
    best = (max if more_is_better else min)(rivals, key=value)
    return value(figures[contender]) / value(best), best["name"]


def row(*cells):
    return "| " + " | ".join(cells) + " |"


def rate(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def missed(is_met):
    return "" if is_met else ", **missed**"


def settings(figure):
    if "precision" not in figure:
        return figure["note"]
    return f"ran {figure['precision']}, at a distance of {figure['distance']:.2%}"


def details(workloads):
    """A line for each contender."""
    yield row("", "Rows a second", "Range", "Ratio", "Settings")
    yield "|---|--:|--:|--:|---|"
    for name, figures in workloads.items():
        yield row(f"**{WORKLOADS[name].title}**", *[""] * 4)
        for figure in figures:
            label = ("*floor:* " if figure["is_floor"] else "") + figure["name"]
            if "fault" in figure:
                yield row(f"{label} **{figure['fault']}**", *[""] * 4)
            elif rates := sorted(rows / seconds for rows, seconds in figure["runs"]):
                over = figure["name"] != "tfscore" and ratio(figures, "tfscore", [figure["name"]])
                spread = f"{rate(rates[0])} to {rate(rates[-1])}"
                over = f"{over[0]:.2f}x" if over else ""
                yield row(label, rate(speed(figure)), spread, over, settings(figure))


def network_columns(run):
    over_tensorflow, over_onnx_runtime = networks.EVERY_TARGET
    int8 = networks.INT8
    return [
        Column("Over TensorFlow", "tfscore", over_tensorflow.others, over_tensorflow.bound, 2),
        Column("Over ONNX Runtime", "tfscore", over_onnx_runtime.others, over_onnx_runtime.bound),
        Column(
            "int8 over TensorFlow",
            int8,
            networks.TENSORFLOW_PEERS,
            least_mean=4 if "vnni" in run["hardware"] else 3,
            least_flops=networks.LARGE_FLOPS,
        ),
        Column("int8 over float32", int8, ["tfscore"], 1),
        Column("bfloat16 over float32", networks.BFLOAT16, ["tfscore"], 1.5, precision="bfloat16"),
    ]


def the_networks(run, with_targets):
    def cell(gain, least, note=""):
        return f"{gain:.2f}x{note}" + (missed(gain >= least) if with_targets else "")

    def of_network(column, network, figures):
        if not (found := ratio(figures, column.contender, column.others)):
            return ""
        ran = sound(figures)[column.contender].get("precision")
        counts = network.flops >= column.least_flops and column.precision in (None, ran)
        if counts:
            gains[column.title].append(found[0])
        return cell(found[0], column.least * counts, " (ran float32)" * (ran == "float32"))

    def mean(column):
        if not (found := gains[column.title]):
            return ""
        return cell(statistics.geometric_mean(found), column.least_mean, f" of {len(found)}")

    def has_run(column):
        return any(ratio(each, column.contender, column.others) for each in timed)

    timed = [figures for name, figures in run["workloads"].items() if name in NETWORKS]
    columns, gains = list(filter(has_run, network_columns(run))), collections.defaultdict(list)
    yield row("Network", "MFLOP a row", "Share of peak", *(column.title for column in columns))
    yield "|---|" + "--:|" * (2 + len(columns))
    for name, figures in run["workloads"].items():
        if name in NETWORKS and "tfscore" in sound(figures):
            network = NETWORKS[name]
            flops = network.flops
            share = flops * speed(sound(figures)["tfscore"]) / run["peak_flops"]
            work = f"{flops / 1e6:,.0f}" if flops >= 1e7 else f"{flops / 1e6:.2f}"
            cells = [of_network(column, network, figures) for column in columns]
            yield row(network.title, work, f"{share:.0%}", *cells)
    if gains:
        yield row("Geometric mean", "", "", *map(mean, columns))
    if gains and with_targets:
        yield row("*Target*", "", "", *map(Column.target, columns))


def other_figures(run, with_targets):
    columns = 4 if with_targets else 3
    yield row(*["Workload", "What", "Measured", "Target"][:columns])
    yield "|---|---|--:|" + "---|" * with_targets
    yield from (row(*cells[:columns]) for cells in beside_targets(run))


def beside_targets(run):
    for name, figures in run["workloads"].items():
        workload = WORKLOADS[name]
        # The table of the networks has these.
        for target in [each for each in workload.targets if each not in networks.EVERY_TARGET]:
            if found := ratio(figures, target.contender, target.others, target.measure):
                is_floor = MEASURES[target.measure][1]
                is_met = found[0] >= target.bound if is_floor else found[0] <= target.bound
                goal = f"at {'least' if is_floor else 'most'} {target.bound:.3g}x{missed(is_met)}"
                what = f"{target.contender}: {target.measure} over {found[1]}"
                yield workload.title, what, f"{found[0]:.2f}x", goal
        for figure in figures:
            for what, value in figure.get("closeness", {}).items():
                goal = f"at least {accuracy.LEAST[what]}{missed(value >= accuracy.LEAST[what])}"
                yield workload.title, f"{figure['name']}: {what}", f"{value:.4f}", goal
        yield from translation(name, sound(figures))


def translation(name, figures):
    """What a first job on ONNX Runtime costs beyond the same job on TensorFlow."""
    plain, translated = (figures.get(contender) for contender in networks.FORCED.values())
    if plain and translated:
        network, seconds = NETWORKS[name], translated["cold"] - plain["cold"]
        weights = (
            translated["peak_bytes"] - plain["peak_bytes"]
        ) / network.converted.stat().st_size
        for what, value, most, unit in [
            ("time", seconds, MOST_TRANSLATION_SECONDS, " s"),
            ("memory, over the weights", weights, MOST_TRANSLATION_WEIGHTS, "x"),
        ]:
            goal = f"at most {most}{unit}{missed(value <= most)}"
            yield network.title, f"translation: added {what}", f"{value:.1f}{unit}", goal


def starts(run):
    yield row("Workload", "Contender", "First job, s", "Peak MB")
    yield "|---|---|--:|--:|"
    for name, figures in run["workloads"].items():
        for figure in sound(figures).values():
            if "cold" in figure:
                cells = f"{figure['cold']:.1f}", f"{figure['peak_bytes'] / 1e6:,.0f}"
                yield row(WORKLOADS[name].title, figure["name"], *cells)


def summary(run, with_targets=True):
    yield textwrap.fill(
        f"These are from one run of `make bench` on {run['hardware']}, with {run['software']}. "
        f"Each contender ran {run['rounds']} times for about {run['seconds']:g} s. The two cores "
        f"peak at {run['peak_flops'] / 1e9:.0f} GFLOP a second.",
        120,
    )
    tables = {
        "The networks": the_networks(run, with_targets),
        "Other figures": other_figures(run, with_targets),
        "Cold start": starts(run),
    }
    for title, table in tables.items():
        yield from ["", f"### {title}", "", *table]


def publish(run, page):
    lines = [
        *summary(run, with_targets=False),
        "",
        "### Every contender",
        "",
        *details(run["workloads"]),
    ]
    replace_section(page, "figures", lines)


def replace_section(page, name, lines):
    """Replaces what is between two markers of the page."""
    between = re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)", re.DOTALL)
    before, after = between.split(page.read_text())
    page.write_text(before + "\n".join(lines) + "\n" + after)
