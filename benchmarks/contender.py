"""A host's process: it starts its own Spark, then runs contenders' jobs whenever it is asked."""

import json
import os
import shutil
import sys
import time
import traceback

import numpy as np
from pyspark.sql import SparkSession

import tfscore
from benchmarks import HOME, files, peers
from benchmarks.workloads import WORKLOADS

SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.warehouse.dir": str(HOME / "warehouse"),
    # One task a core, however many files a job reads, so that no core waits for a last task.
    "spark.sql.files.maxPartitionBytes": "64g",
    "spark.driver.extraClassPath": f"{HOME}/jars/*",
    # The warm-up reads from the log which engine was chosen.
    "spark.tfscore.logLevel": "info",
}


class Server:
    """Each public method is a request."""

    def __init__(self, master, settings):
        self.spark, self.jobs = None, {}
        if master:
            builder = SparkSession.builder.master(master).config(map={**SETTINGS, **settings})
            self.spark = tfscore.configure(builder).getOrCreate()
        self.output = HOME / "output" / str(os.getpid())

    def run(self, workload, contender, copies):
        """The seconds of one run. The first includes loading the model."""
        inputs = files.repeated(WORKLOADS[workload].data, copies)
        shutil.rmtree(self.output, ignore_errors=True)
        (chosen,) = [each for each in WORKLOADS[workload].contenders() if each.name == contender]
        started = time.perf_counter()
        if (workload, contender) not in self.jobs:
            self.jobs[workload, contender] = chosen.start(self.spark, self.output)
        self.jobs[workload, contender].run(inputs)
        return time.perf_counter() - started

    def report(self, workload, contender):
        """The precision that ran and its distance from float32, if a lower one was asked for."""
        job = self.jobs[workload, contender]
        if job.report is None:
            return None
        shutil.rmtree(self.output, ignore_errors=True)
        report = job.report(WORKLOADS[workload].data)
        return {"precision": report.precision, "distance": report.distance}

    def result(self, workload, contender):
        """Where the result for one copy of the input is, if the job has one."""
        job, path = self.jobs.pop((workload, contender)), self.output.with_suffix(".npy")
        if job.result is None:
            return None
        shutil.rmtree(self.output, ignore_errors=True)
        path.parent.mkdir(exist_ok=True)
        np.save(path, job.result(WORKLOADS[workload].data))
        return str(path)

    def keep_workers(self):
        """Spark ends Python workers after an idle minute, and new ones would start cold."""
        rows = self.spark.range(0, 1, 1, 1)
        peers.to_nothing(rows.mapInArrow(lambda batches: batches, "id long"))


def serve(server, replies):
    print(json.dumps({"value": "ready"}), file=replies, flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            reply = {"value": getattr(server, method)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": type(error).__name__}
        print(json.dumps(reply), file=replies, flush=True)
    if server.spark:
        server.spark.stop()
    shutil.rmtree(server.output, ignore_errors=True)


if __name__ == "__main__":
    # Whatever else prints goes to the log.
    with os.fdopen(os.dup(1), "w") as stream:
        os.dup2(2, 1)
        serve(Server(*json.loads(sys.argv[1])), stream)
