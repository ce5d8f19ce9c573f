"""The process of one contender: it starts its own Spark, then runs its job whenever asked."""

import os
import shutil
import sys
import time

import numpy as np
from pyspark.sql import SparkSession

import tfscore
from benchmarks import HOME
from benchmarks.workloads import WORKLOADS

SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.warehouse.dir": str(HOME / "warehouse"),
    "spark.driver.extraClassPath": f"{HOME}/jars/*",
}


def serve(name, index, replies):
    contender = WORKLOADS[name].contenders[index]
    builder = SparkSession.builder.master(contender.master)
    spark = tfscore.configure(builder.config(map={**SETTINGS, **contender.settings})).getOrCreate()
    output = HOME / "output" / f"{name}-{index}"
    job = None
    print("ready", file=replies, flush=True)
    for command in sys.stdin:
        if command.strip() == "run":
            shutil.rmtree(output, ignore_errors=True)
            started = time.perf_counter()
            job = job or contender.start(spark, output)
            job.run()
            reply = time.perf_counter() - started
        elif job.result:
            reply = HOME / f"result-{index}.npy"
            np.save(reply, job.result())
        else:
            reply = "none"
        print(reply, file=replies, flush=True)
    spark.stop()
    shutil.rmtree(output, ignore_errors=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        WORKLOADS[sys.argv[1]].prepare()
    else:
        # Whatever else prints goes to the log.
        with os.fdopen(os.dup(1), "w") as stream:
            os.dup2(2, 1)
            serve(sys.argv[1], int(sys.argv[2]), stream)
