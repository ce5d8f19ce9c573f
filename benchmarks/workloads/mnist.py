"""TFRecords of digits through a small CNN, to lines `label digit`."""

import functools

import numpy as np

import tfscore
from benchmarks import HOME, peers
from benchmarks.workload import Contender, Job, Target, Workload, made

ROWS = 200_000
MODEL, SHARDS = HOME / "mnist" / "model", HOME / "mnist" / "shards"


def prepare():
    def make(folder):
        peers.tensorflow()
        from examples import mnist

        mnist.export_cnn(MODEL, epochs=1)
        mnist.write_shards(SHARDS, ROWS)
        images = mnist.as_input(mnist.digits()[1][0])
        peers.write_calls(folder, [16, 32, 64, 128, 256], lambda n: {"conv2d_input": images[:n]})
        for name, count in [("few", 2), ("many", 20)]:
            (folder / name).mkdir()
            for index in range(count):
                (folder / name / f"part-{index:05}").hardlink_to(SHARDS / f"part-{index % 2:05}")

    made("mnist", make)


def lines_in(output, rows=None):
    parts = sorted(output.glob("part-*"))
    return np.concatenate([np.loadtxt(part, max_rows=rows) for part in parts])


def with_tfscore(inputs=SHARDS, compared_rows=None):
    def start(_spark, output):
        model = tfscore.load(MODEL)
        options = {
            "feed": {"conv2d_input": "normalize(image, 0, 255)"},
            "fetch": {"digit": "argmax(logits)"},
            "keep": ["label"],
            "output_format": "text",
            "shards": 2,
        }
        return Job(
            lambda: model.predict_files(inputs, output, **options),
            lambda: lines_in(output, compared_rows),
        )

    return start


def features(tf):
    return {
        "image": tf.io.FixedLenFeature([784], tf.int64),
        "label": tf.io.FixedLenFeature([1], tf.int64),
    }


def record_at_a_time(files):
    """The loop that is usually written by hand."""
    tf, serve = peers.tensorflow(), peers.signature(MODEL)

    def parse(record):
        example = tf.io.parse_single_example(record, features(tf))
        return tf.reshape(tf.cast(example["image"], tf.float32) / 255, [28, 28, 1]), example[
            "label"
        ]

    for images, labels in peers.records(files).map(parse).batch(10):
        yield labels.numpy()[:, 0], np.argmax(serve(conv2d_input=images)["logits"], axis=1)


@functools.cache
def tuned_step():
    tf, serve = peers.tensorflow(), peers.signature(MODEL)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def step(records):
        examples = tf.io.parse_example(records, features(tf))
        images = tf.reshape(tf.cast(examples["image"], tf.float32) / 255, [-1, 28, 28, 1])
        return examples["label"][:, 0], tf.argmax(serve(conv2d_input=images)["logits"], axis=1)

    return step


def tuned(files):
    """Batches of 256, prefetched; parsing, scoring and argmax are one graph."""
    for records in peers.records(files, buffer_size=1 << 20).batch(256).prefetch(2):
        yield [each.numpy() for each in tuned_step()(records)]


def with_tf_data(loop):
    def start(spark, output):
        def work(index, files):
            output.mkdir(parents=True, exist_ok=True)
            with (output / f"part-{index:05}").open("w") as part:
                for labels, digits in loop(files):
                    part.write(
                        "".join(f"{a} {b}\n" for a, b in zip(labels.tolist(), digits.tolist()))
                    )

        return Job(peers.per_worker(spark, SHARDS, work), lambda: lines_in(output))

    return start


TO_TEXT = Workload(
    "MNIST TFRecords to text",
    ROWS,
    prepare,
    [
        Contender("tfscore", with_tfscore()),
        Contender("tf.data, tuned", with_tf_data(tuned)),
        Contender("tf.data, a record at a time", with_tf_data(record_at_a_time)),
        peers.scan_floor(lambda reader: reader.format("tfrecord").load(str(SHARDS))),
    ],
    [Target(["tf.data, a record at a time"], 6), Target(["tf.data, tuned"], 1.7)],
    bare="mnist",
)

SCALING = Workload(
    "MNIST, ten times the rows",
    ROWS // 4,
    prepare,
    [
        Contender("10x the rows", with_tfscore(HOME / "mnist" / "many", ROWS // 8), scale=10),
        Contender("1x the rows", with_tfscore(HOME / "mnist" / "few")),
    ],
    [Target(["1x the rows"], 10 / 11), Target(["1x the rows"], 1.1, of_memory=True)],
)

SLOW = {"spark.hadoop.fs.slow.impl": "SlowFileSystem"}
LATENCY = Workload(
    "MNIST from storage that delays each read by 30 ms",
    ROWS,
    prepare,
    [
        Contender("with read-ahead", with_tfscore(f"slow://{SHARDS}"), settings=SLOW),
        Contender(
            "without read-ahead",
            with_tfscore(f"slow://{SHARDS}"),
            settings={**SLOW, "spark.tfscore.readAhead": "0"},
        ),
        Contender("no delay", with_tfscore(), is_floor=True),
    ],
)
