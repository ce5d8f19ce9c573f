"""`make soak`: resident memory must stay flat under work that would show a native leak."""

import argparse
import contextlib
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

import tfscore
from benchmarks import HOME, peers
from benchmarks.contender import SETTINGS
from benchmarks.workload import made

FOLDER = HOME / "soak"
HEAP_MB, ALLOWED_GROWTH = 512, 0.05
# Each scenario yields after each of so many equal rounds, the first few of which are its warm-up.
ROUNDS, WARM_UP_ROUNDS = 25, 5
# Twice what the cache keeps, so that taking them in turn loads one each time.
MODELS = 8
ATTEMPTS = 10


def make(folder):
    tf = peers.tensorflow()
    from tests.support.models import export, export_mlp

    def double(x):
        return {"y": tf.strings.join([x, x]), "n": tf.strings.to_number(tf.strings.substr(x, 0, 1))}

    export(folder / "strings", double, x=tf.TensorSpec([None], tf.string))
    for seed in range(MODELS):
        export_mlp(folder / f"mlp-{seed}", (4, 1024, 1024, 1), seed)


def strings(spark, rows, text="repeat(string(id), 40)", partitions=2):
    return spark.range(0, rows, 1, partitions).selectExpr(f"{text} AS x")


def string_batches(spark):
    """100,000 batches of strings, in and out"""
    model, batches = tfscore.load(FOLDER / "strings"), 0
    for _ in range(ROUNDS):
        rows = strings(spark, 5000 * 16)
        batches += model.write(rows, FOLDER / "out", batch_size=16, mode="overwrite").batches
        yield batches


def model_loads(spark):
    """200 loads of a 4 MB model"""
    rows = spark.range(0, 64, 1, 1).selectExpr("array_repeat(float(id), 4) AS x")
    before = loads_so_far(spark)
    for _ in range(ROUNDS):
        for index in [*range(MODELS)] * 2:
            peers.to_nothing(tfscore.load(FOLDER / f"mlp-{index}").predict(rows))
        yield loads_so_far(spark) - before


def loads_so_far(spark):
    def scala_object(name):
        return getattr(getattr(spark._jvm.io.tfscore.internal, f"{name}$"), "MODULE$")

    runtime, no_fields = scala_object("Json").parse("{}"), spark._jvm.PythonUtils.toSeq([])
    reply = scala_object("Engine").call("cacheStats", runtime, scala_object("NoFiles"), no_fields)
    return reply.path("loads").asLong()


def failed_tasks(spark):
    """1,000 tasks that fail on a row that the model rejects"""
    model, tracker = tfscore.load(FOLDER / "strings"), spark.sparkContext.statusTracker()
    scored = model.predict(strings(spark, 1000, "repeat(if(id < 999, '1', 'x'), 200)", 1))
    failed = 0
    for index in range(ROUNDS):
        spark.sparkContext.setJobGroup(f"fail-{index}", "")
        for _ in range(50 // ATTEMPTS):
            with contextlib.suppress(Py4JJavaError):
                peers.to_nothing(scored)
        time.sleep(0.2)
        failed += sum(stage.numFailedTasks for stage in stages(tracker, f"fail-{index}"))
        yield failed


def cancelled_tasks(spark):
    """1,000 tasks that are cancelled while they score"""
    context, tracker = spark.sparkContext, spark.sparkContext.statusTracker()
    scored = tfscore.load(FOLDER / "strings").predict(strings(spark, 1 << 40))

    def run(group):
        context.setJobGroup(group, "")
        with contextlib.suppress(Py4JJavaError):
            peers.to_nothing(scored)

    with ThreadPoolExecutor(1) as pool:
        for job in range(1, ROUNDS * 25 + 1):
            running = pool.submit(run, f"cancel-{job}")
            while sum(stage.numActiveTasks for stage in stages(tracker, f"cancel-{job}")) < 2:
                time.sleep(0.005)
            time.sleep(0.03)
            context.cancelJobGroup(f"cancel-{job}")
            running.result()
            if job % 25 == 0:
                yield 2 * job


def stages(tracker, group):
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup(group))
    found = (tracker.getStageInfo(stage) for job in jobs if job for stage in job.stageIds)
    return [stage for stage in found if stage]


def large_partition(spark):
    """MB of one partition, far larger than the heap"""
    rows, row_bytes = 2_500_000, 2000
    text = f"rpad(string(id), {row_bytes}, '.')"
    scored = tfscore.load(FOLDER / "strings").predict(strings(spark, rows, text, 1))
    finished = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(peers.to_nothing, scored)
        running.add_done_callback(lambda _: finished.set())
        while not finished.wait(0.2):
            yield rows * row_bytes // 10**6
        running.result()


SCENARIOS = {
    "strings": string_batches,
    "loads": model_loads,
    "failed": failed_tasks,
    "cancelled": cancelled_tasks,
    "partition": large_partition,
}


def soak(spark, scenario):
    """Prints a scenario's line, and tells whether memory stayed flat."""
    jvm = psutil.Process(spark._jvm.ProcessHandle.current().pid())
    samples = [(count, jvm.memory_info().rss / 1e6) for count in scenario(spark)]
    counts, sizes = zip(*samples[len(samples) * WARM_UP_ROUNDS // ROUNDS - 1 :])
    start, end = statistics.median(sizes[:3]), statistics.median(sizes[-3:])
    growth = max(sizes) / start - 1
    cells = [scenario.__doc__, f"{counts[-1]:,}", f"{start:.0f}", f"{end:.0f}", f"{growth:+.1%}"]
    print("| " + " | ".join(cells) + " |", flush=True)
    return growth <= ALLOWED_GROWTH


def main():
    parser = argparse.ArgumentParser(prog="benchmarks.soak")
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; default: all")
    names = parser.parse_args().scenarios or SCENARIOS
    if unknown := set(names) - set(SCENARIOS):
        parser.error(f"no scenario is named {', '.join(unknown)}")
    made("soak", make)
    settings = {
        **SETTINGS,
        # With the whole heap resident from the start, any growth is outside it.
        "spark.driver.memory": f"{HEAP_MB}m",
        "spark.driver.extraJavaOptions": f"-Xms{HEAP_MB}m -XX:+AlwaysPreTouch",
        "spark.ui.liveUpdate.period": "0",
        "spark.sql.ui.retainedExecutions": "10",
        "spark.log.level": "OFF",
        "spark.tfscore.logLevel": "error",
    }
    builder = SparkSession.builder.master(f"local[2,{ATTEMPTS}]").config(map=settings)
    spark = tfscore.configure(builder).getOrCreate()
    print("| After warm-up | Done, with warm-up | MB at the start | MB at the end | Highest |")
    print("|---|--:|--:|--:|--:|")
    is_flat = [soak(spark, SCENARIOS[name]) for name in names]
    spark.stop()
    if not all(is_flat):
        raise SystemExit(f"Resident memory grew by more than {ALLOWED_GROWTH:.0%}.")


main()
