"""TFRecords of digits through a small CNN, to lines `label digit`."""

import functools

import numpy as np

import tfscore
from benchmarks import HOME, files, peers, tuning
from benchmarks.networks import NETWORKS
from benchmarks.workload import Contender, Host, Target, Workload
from benchmarks.workloads import networks

ROWS, NETWORK, SHARDS = 16_000, NETWORKS["digits"], HOME / "mnist"
MODEL = NETWORK.model


def prepare():
    def make(folder):
        from examples import mnist

        mnist.write_shards(folder, ROWS, shards=2)

    networks.prepare(NETWORK)
    files.made("mnist", make)


def lines_in(output):
    return np.concatenate([np.loadtxt(part) for part in files.parts(output)])


def with_tfscore(scheme=""):
    def start(_spark, output):
        model = tfscore.load(MODEL)
        options = {
            "feed": {"conv2d_input": "normalize(image, 0, 255)"},
            "fetch": {"digit": "argmax(logits)"},
            "keep": ["label"],
            "output_format": "text",
            "shards": 2,
        }
        return peers.files_job(
            lambda inputs: model.predict_files(f"{scheme}{inputs}", output, **options),
            lambda: lines_in(output),
        )

    return start


def features(tf):
    return {
        "image": tf.io.FixedLenFeature([784], tf.int64),
        "label": tf.io.FixedLenFeature([1], tf.int64),
    }


@functools.cache
def tuned_step():
    tf, serve = peers.tensorflow(), peers.signature(MODEL)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def step(records):
        examples = tf.io.parse_example(records, features(tf))
        images = tf.reshape(tf.cast(examples["image"], tf.float32) / 255, [-1, 28, 28, 1])
        return examples["label"][:, 0], tf.argmax(serve(conv2d_input=images)["logits"], axis=1)

    return step


def with_tf_data(batch):
    """Batches are prefetched; parsing, scoring and argmax are one graph."""

    def start(spark, output):
        def work(index, paths):
            output.mkdir(parents=True, exist_ok=True)
            with (output / f"part-{index:05}").open("w") as part:
                for records in peers.records(paths, buffer_size=1 << 20).batch(batch).prefetch(2):
                    labels, digits = (each.numpy().tolist() for each in tuned_step()(records))
                    part.write("".join(f"{a} {b}\n" for a, b in zip(labels, digits)))

        return peers.files_job(
            lambda inputs: peers.per_worker(spark, inputs, work), lambda: lines_in(output)
        )

    return start


def contenders():
    best = tuning.tuned(NETWORK, "tensorflow")
    return [
        Contender("tfscore", with_tfscore()),
        Contender("the other checkout", with_tfscore(), Host("beside", is_beside=True)),
        Contender(
            "tf.data", with_tf_data(best.batch), peers.tensorflow_host(best.onednn), str(best)
        ),
        peers.scan_floor("tfrecord"),
    ]


def workload(title, *more, **options):
    return Workload(title, SHARDS, ROWS, prepare, *more, **options)


TO_TEXT = workload(
    "MNIST TFRecords to text",
    contenders,
    [Target(["the other checkout"], 0.85), Target(["tf.data"], 1.7)],
    bare=NETWORK.folder,
)

SCALING = workload(
    "MNIST, ten times the rows",
    lambda: [
        Contender("tfscore", with_tfscore(), copies=30),
        Contender("a tenth of the rows", with_tfscore(), Host("tenth"), copies=3),
    ],
    [Target(["a tenth of the rows"], 10 / 11), Target(["a tenth of the rows"], 1.1, "memory")],
    is_fresh=True,
)

SLOW = {"spark.hadoop.fs.slow.impl": "SlowFileSystem"}
NO_READ_AHEAD = Host("slow, no read-ahead", settings={**SLOW, "spark.tfscore.readAhead": "0"})
LATENCY = workload(
    "MNIST from storage that delays each read by 30 ms",
    lambda: [
        Contender("tfscore", with_tfscore("slow://"), Host("slow", settings=SLOW)),
        Contender("without read-ahead", with_tfscore("slow://"), NO_READ_AHEAD),
        Contender("no delay", with_tfscore()),
    ],
)
