"""The figures as tables and as a chart."""

import statistics


def speed(figure):
    return figure["rows"] / statistics.median(figure["seconds"])


def verdicts(workload, figures):
    """For each target: whom it is against, the ratio that was measured, and whether it is met."""
    ours = figures[0]
    for target in workload.targets:
        others = [figure for figure in figures if figure["name"] in target.others]
        if target.of_memory:
            other = min(others, key=lambda figure: figure["peak_bytes"])
            ratio = ours["peak_bytes"] / other["peak_bytes"]
            yield target, other["name"], ratio, ratio <= target.bound
        else:
            other = max(others, key=speed)
            ratio = speed(ours) / speed(other)
            yield target, other["name"], ratio, ratio >= target.bound


def table(workload, figures):
    lines = [
        f"### {workload.title} ({workload.rows:,} rows)",
        "",
        "| | Rows a second | Median s | Range s | Cold s | Peak MB | First row's speed over it |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for figure in figures:
        seconds = figure["seconds"]
        cells = [
            f"floor: {figure['name']}" if figure["is_floor"] else figure["name"],
            f"{speed(figure):,.0f}",
            f"{statistics.median(seconds):.2f}",
            f"{min(seconds):.2f} to {max(seconds):.2f}",
            f"{figure['cold']:.1f}" if "cold" in figure else "",
            f"{figure['peak_bytes'] / 1e6:,.0f}" if "peak_bytes" in figure else "",
            f"{speed(figures[0]) / speed(figure):.2f}x",
        ]
        lines.append("| " + " | ".join(cells) + " |")
    lines.append("")
    for target, other, ratio, is_met in verdicts(workload, figures):
        what, bound = ("memory", "at most") if target.of_memory else ("speed", "at least")
        outcome = "met" if is_met else "**missed**"
        lines.append(
            f"- {ratio:.2f}x the {what} of {other}; target {bound} {target.bound:.3g}x: {outcome}."
        )
    return "\n".join(lines) + "\n"


def chart(results, path):
    """One panel a workload, with a bar a contender."""
    import matplotlib as mpl

    mpl.use("svg")
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tfscore", "font.size": 9})
    from matplotlib import pyplot

    panels = [
        (workload, [figure for figure in figures if not figure["is_floor"]])
        for workload, figures in results
        if workload.bare or "tfrecord" in workload.title
    ]
    if not panels:
        return
    heights = [len(figures) + 0.6 for _, figures in panels]
    canvas, axes = pyplot.subplots(
        len(panels),
        height_ratios=heights,
        figsize=(8, 0.3 * sum(heights)),
        squeeze=False,
        layout="constrained",
    )
    for (axis,), (workload, figures) in zip(axes, panels):
        speeds = [speed(figure) for figure in figures]
        colours = ["#d9480f"] + ["#adb5bd"] * (len(figures) - 1)
        bars = axis.barh([figure["name"] for figure in figures], speeds, color=colours)
        axis.bar_label(bars, [f"{each:,.0f} rows/s" for each in speeds], padding=3)
        axis.set(xticks=[], xlim=(0, max(speeds) * 1.25))
        axis.set_title(workload.title, loc="left", fontweight="bold", fontsize=9)
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None})
