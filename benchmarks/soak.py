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
from benchmarks.files import made

FOLDER = HOME / "soak-models"
HEAP_MB, ALLOWED_GROWTH = 512, 0.05
# Each scenario yields after each of so many equal rounds, the first few of which are its warm-up.
ROUNDS, WARM_UP_ROUNDS = 25, 5
# More than the cache keeps, so that taking them in turn loads one each time.
MODELS = 20
ATTEMPTS = 10


def make(folder):
    tf = peers.tensorflow()
    from tests.support.models import export, export_mlp

    def weights(*shape):
        return tf.Variable(tf.random.stateless_normal(shape, [0, 0], stddev=0.1))

    first, second, kernel = weights(1, 256), weights(256, 64), weights(3, 1, 64)

    def double(x):
        """The strings stay in TensorFlow, and the network can leave it."""
        digit = tf.strings.to_number(tf.strings.substr(x, 0, 1))[:, None]
        n = tf.reduce_sum(tf.nn.relu(digit @ first) @ second, 1)
        return {"y": tf.strings.join([x, x]), "n": n}

    def attend(x):
        steps = tf.nn.conv1d(x[..., None], kernel, 1, "SAME")
        scores = tf.nn.softmax(tf.matmul(steps, steps, transpose_b=True))
        return {"y": tf.reduce_mean(scores @ steps, 1)}

    export(folder / "strings", double, [first, second], x=tf.TensorSpec([None], tf.string))
    export(folder / "sequences", attend, [kernel], x=tf.TensorSpec([None, None]))
    for seed in range(MODELS):
        export_mlp(folder / f"mlp-{seed}", (4, 512 + 96 * seed, 1024, 1), seed)


def strings(spark, rows, text="repeat(string(id), 40)", partitions=2):
    return spark.range(0, rows, 1, partitions).selectExpr(f"{text} AS x")


def string_batches(spark, load):
    """100,000 batches of strings, in and out"""
    model, batches = load("strings"), 0
    for _ in range(ROUNDS):
        rows = strings(spark, 5000 * 16)
        batches += model.write(rows, FOLDER / "out", batch_size=16, mode="overwrite").batches
        yield batches


def varying_shapes(spark, load):
    """10,000 calls, of thousands of shapes"""
    model, calls = load("sequences"), 0
    # The largest calls come in the warm-up, since they need more memory with no leak at all.
    for index in sorted(range(ROUNDS), key=lambda index: index < ROUNDS - WARM_UP_ROUNDS):
        # Each stretch of rows has a length of its own, and each round another size of stretch.
        length = f"int(pmod(hash(id div {index + 1}, {index}), 300)) + 1"
        rows = spark.range(0, 500 * (index + 1), 1, 2)
        rows = rows.selectExpr(f"array_repeat(float(id % 7), {length}) AS x")
        calls += model.write(rows, FOLDER / "out", batch_size=32, mode="overwrite").batches
        yield calls


def model_loads(spark, load):
    """500 loads of twenty models in turn, of 2 to 10 MB"""
    rows = spark.range(0, 64, 1, 1).selectExpr("array_repeat(float(id), 4) AS x")
    before = loads_so_far(spark)
    for _ in range(ROUNDS):
        for index in range(MODELS):
            peers.to_nothing(load(f"mlp-{index}").predict(rows))
        yield loads_so_far(spark) - before


def loads_so_far(spark):
    def scala_object(package, name):
        return getattr(getattr(package, f"{name}$"), "MODULE$")

    internal = spark._jvm.io.tfscore.internal
    env = scala_object(internal.hadoop, "Environment").apply(spark._jsparkSession)
    request = scala_object(internal.bridge, "Request").cacheStats()
    return env.ask(request, spark._jvm.scala.Option.empty()).loads()


def failed_tasks(spark, load):
    """1,000 tasks that fail on a row that the model rejects"""
    model, tracker = load("strings"), spark.sparkContext.statusTracker()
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


def cancelled_tasks(spark, load):
    """1,000 tasks that are cancelled while they score"""
    context, tracker = spark.sparkContext, spark.sparkContext.statusTracker()
    scored = load("strings").predict(strings(spark, 1 << 40))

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


def micro_batches(spark, load):
    """1,000 micro-batches of a stream"""
    rows = spark.readStream.format("rate-micro-batch").options(rowsPerBatch=1000, numPartitions=2)
    scored = load("strings").predict(rows.load().selectExpr("repeat(string(value), 40) AS x"))
    query = scored.writeStream.format("noop").start()
    try:
        for due in range(50, 50 * ROUNDS + 1, 50):
            while (query.lastProgress or {"batchId": 0})["batchId"] < due:
                query.awaitTermination(0.2)
            yield due
    finally:
        query.stop()


def large_partition(spark, load):
    """MB of one partition, far larger than the heap"""
    rows, row_bytes = 2_500_000, 2000
    text = f"rpad(string(id), {row_bytes}, '.')"
    scored = load("strings").predict(strings(spark, rows, text, 1))
    finished = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(peers.to_nothing, scored)
        running.add_done_callback(lambda _: finished.set())
        while not finished.wait(0.2):
            yield rows * row_bytes // 10**6
        running.result()


SCENARIOS = {
    "strings": string_batches,
    "shapes": varying_shapes,
    "loads": model_loads,
    "failed": failed_tasks,
    "cancelled": cancelled_tasks,
    "stream": micro_batches,
    "partition": large_partition,
}


def soak(spark, scenario, engine):
    """Prints a scenario's line, and tells whether memory stayed flat."""

    def load(name):
        return tfscore.load(FOLDER / name, engine=engine)

    jvm = psutil.Process(spark._jvm.ProcessHandle.current().pid())
    samples = [(count, jvm.memory_info().rss / 1e6) for count in scenario(spark, load)]
    counts, sizes = zip(*samples[len(samples) * WARM_UP_ROUNDS // ROUNDS - 1 :])
    # The warm-up ends on its largest calls, whose memory is given back until they come again.
    start, end = max(sizes[0], statistics.median(sizes[:3])), statistics.median(sizes[-3:])
    growth = max(sizes) / start - 1
    cells = [scenario.__doc__, f"{counts[-1]:,}", f"{start:.0f}", f"{end:.0f}", f"{growth:+.1%}"]
    print("| " + " | ".join(cells) + " |", flush=True)
    return growth <= ALLOWED_GROWTH


def main():
    parser = argparse.ArgumentParser(prog="benchmarks.soak")
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; default: all")
    # Both engines run under the default, since strings stay in TensorFlow.
    parser.add_argument("--engine", default="onnxruntime", help="the models' option `engine`")
    arguments = parser.parse_args()
    names = arguments.scenarios or SCENARIOS
    if unknown := set(names) - set(SCENARIOS):
        parser.error(f"no scenario is named {', '.join(unknown)}")
    made(FOLDER.name, make)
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
    is_flat = [soak(spark, SCENARIOS[name], arguments.engine) for name in names]
    spark.stop()
    if not all(is_flat):
        raise SystemExit(f"Resident memory grew by more than {ALLOWED_GROWTH:.0%}.")


main()
