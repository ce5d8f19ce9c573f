"""A run's figures as a chart."""

from benchmarks import report
from benchmarks.workloads import WORKLOADS


def draw(run, path):
    """One panel a workload, in two columns, with a bar a contender."""
    import matplotlib as mpl

    mpl.use("svg")
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tfscore", "font.size": 8})
    from matplotlib import pyplot

    rows = (len(run["workloads"]) + 1) // 2
    canvas = pyplot.figure(figsize=(10, 1.15 * rows), layout="constrained")
    for index, (name, figures) in enumerate(run["workloads"].items()):
        speeds = {
            name: report.speed(figure)
            for name, figure in report.sound(figures).items()
            if figure["runs"] and not figure["is_floor"]
        }
        axis = canvas.add_subplot(rows, 2, index + 1)
        colours = ["#d9480f" if each.startswith("tfscore") else "#adb5bd" for each in speeds]
        bars = axis.barh(list(speeds), list(speeds.values()), color=colours)
        axis.bar_label(bars, [f"{report.rate(each)} rows/s" for each in speeds.values()], padding=3)
        axis.set(xticks=[], xlim=(0, max(speeds.values(), default=1) * 1.4))
        axis.set_title(WORKLOADS[name].title, loc="left", fontweight="bold", fontsize=8)
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None})
