"""The MLP on a server that adds 10 ms to each call, against hand-written gRPC clients.

Each host starts a server of its own, the tests' stand-in, which shares the two cores with it.
"""

import collections
import functools
import json
import subprocess
import sys
import time

import numpy as np
import pyarrow

import tfscore
from benchmarks import HOME, environment, files, peers
from benchmarks.networks import NETWORKS
from benchmarks.networks.prepare import export
from benchmarks.workload import Contender, Host, Target, Workload

MLP = NETWORKS["mlp"]
DELAY_SECONDS = 0.01
BATCHES = (250, 1000, 4000, 16_000, 64_000)
# tfscore's default for an executor, over its two tasks.
CALLS_A_TASK = 8
BLOCKING, OVERLAPPING = "mapInArrow, one call at a time", "mapInArrow, as many calls in flight"
PEERS = {BLOCKING: 1, OVERLAPPING: CALLS_A_TASK}


@functools.cache
def server(most_rows):
    """Its process, which ends with this one, and its model's address."""
    arguments = MLP.model, str(DELAY_SECONDS), str(most_rows or 0)
    command = [sys.executable, "-m", "tests.support.serving", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, env=environment(), text=True, **pipes)
    return process, process.stdout.readline().strip()


@functools.cache
def stub(address):
    import grpc
    from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

    return PredictionServiceStub(grpc.insecure_channel(address.split("/")[2]))


def scores(address, calls, in_flight):
    """For each `(ids, x)` of `calls`, its ids and its scores."""
    from tensorflow_serving.apis.predict_pb2 import PredictRequest

    def finish(ids, reply):
        return ids, np.array(reply.outputs[MLP.output].float_val, np.float32)

    predict, waiting = stub(address).Predict, collections.deque()
    for ids, x in calls:
        request = PredictRequest(model_spec={"name": "model"})
        tensor = request.inputs["x"]
        tensor.dtype, tensor.tensor_content = 1, x.tobytes()
        for size in x.shape:
            tensor.tensor_shape.dim.add(size=size)
        if in_flight == 1:
            yield finish(ids, predict(request))
            continue
        if len(waiting) == in_flight:
            first, call = waiting.popleft()
            yield finish(first, call.result())
        waiting.append((ids, predict.future(request)))
    yield from (finish(ids, call.result()) for ids, call in waiting)


def with_map_in_arrow(most_rows, batch, in_flight):
    def score(spark):
        _, address = server(most_rows)

        def each_batch(batches):
            calls = (
                (rows["id"][at : at + batch], x[at : at + batch])
                for rows in batches
                for x in [files.as_array(rows["x"], MLP.shapes["x"])]
                for at in range(0, len(rows), batch)
            )
            for ids, values in scores(address, calls, in_flight):
                yield pyarrow.record_batch([ids, values], ["id", "score"])

        def scored(df):
            peers.size_arrow_batches(spark, MLP, batch)
            return df.mapInArrow(each_batch, "id long, score float")

        return scored

    return score


def with_tfscore(most_rows):
    def score(_spark):
        model = tfscore.load(server(most_rows)[1])
        return lambda df: model.predict(df, fetch=peers.fetch(MLP)).select("id", "score")

    return score


def tune(most_rows, folder):
    """Times each peer's whole job at each batch size that the server takes."""
    from pyspark.sql import SparkSession

    from benchmarks.contender import SETTINGS

    spark = SparkSession.builder.master("local[2]").config(map=SETTINGS).getOrCreate()
    sizes = [size for size in BATCHES if size <= (most_rows or size)]
    best = {}
    for name, in_flight in PEERS.items():
        seconds = collections.defaultdict(list)
        for batch in sizes[-1:] + sizes[-3:] * 2:
            job = peers.frame_job(with_map_in_arrow(most_rows, batch, in_flight), MLP.data)
            run, started = job(spark, None).run, time.perf_counter()
            run(files.repeated(MLP.data, 1 if most_rows else 4))
            seconds[batch].append(time.perf_counter() - started)
        best[name] = min(seconds, key=lambda batch: min(seconds[batch]))
    spark.stop()
    (folder / "batches.json").write_text(json.dumps(best))


def over_a_frame(name, most_rows):
    """`most_rows` is the server's largest batch, if it has one."""

    def prepare():
        export(MLP)
        files.made(f"tuned/{name}", functools.partial(tune, most_rows))

    def contenders():
        batches = json.loads((HOME / "tuned" / name / "batches.json").read_text())
        found = [Contender("tfscore", peers.frame_job(with_tfscore(most_rows), MLP.data))]
        for peer, in_flight in PEERS.items():
            job = peers.frame_job(with_map_in_arrow(most_rows, batches[peer], in_flight), MLP.data)
            host = Host("gRPC clients", has_python_workers=True)
            found.append(Contender(peer, job, host, f"batch {batches[peer]:,}"))
        return found

    limit = f", at most {most_rows:,} rows a call" if most_rows else ""
    title = f"MLP on a server that adds 10 ms{limit}"
    targets = [Target([BLOCKING], 4), Target([OVERLAPPING], 1)]
    return Workload(title, MLP.data, MLP.rows, prepare, contenders, targets)
