"""A folder of JPEGs through stock MobileNetV2, to Parquet files of their three best labels."""

import functools
from pathlib import Path

import numpy as np
import pyarrow.parquet

import tfscore
from benchmarks import HOME, files, peers, tuning
from benchmarks.networks import NETWORKS
from benchmarks.workload import Contender, Host, Target, Workload
from benchmarks.workloads import networks

NETWORK, FOLDER, PHOTOS = NETWORKS["mobilenet"], HOME / "photos", 48
NAMES = np.array([f"class {index}" for index in range(1000)])
ARROW, DAFT = "binaryFile and mapInArrow", "Daft with TensorFlow"
TOP = "struct<indices: array<long>, values: array<float>, labels: array<string>>"


def prepare():
    def make(folder):
        """Crops of real photographs, at about the sizes of ImageNet's."""
        from PIL import Image
        from sklearn.datasets import load_sample_images

        (folder / "classes.txt").write_text("\n".join(NAMES))
        (folder / "data").mkdir()
        random, scenes = np.random.default_rng(0), load_sample_images().images
        for index in range(PHOTOS):
            top, left = random.integers(0, 50, 2)
            height, width = random.integers(300, 378), random.integers(400, 590)
            photo = Image.fromarray(scenes[index % 2][top : top + height, left : left + width])
            photo.save(folder / "data" / f"part-{index:05}.jpg", quality=90)

    networks.prepare(NETWORK)
    files.made(FOLDER.name, make)


def results_in(folder):
    """For each photo its number, the number in its best label, and its three best scores."""
    rows = pyarrow.parquet.read_table(folder).to_pylist()
    return np.array(
        sorted(
            [int(Path(file).stem[5:]), int(top["labels"][0].split()[1]), *top["values"]]
            for file, top in (row.values() for row in rows)
        )
    )


def with_tfscore(_spark, output):
    model, (key,) = tfscore.load(NETWORK.model), NETWORK.shapes
    options = {
        "keep": ["_file"],
        "feed": {key: "normalize(resize(decode_image(content), 224, 224), 127.5, 127.5)"},
        "fetch": {"top": f"label(top_k({NETWORK.output}, 3), '{FOLDER}/classes.txt')"},
        "output_format": "parquet",
        "compression": "snappy",
    }
    return peers.files_job(
        lambda inputs: model.predict_files(inputs, output, **options), lambda: results_in(output)
    )


@functools.cache
def classifier(callers):
    """One graph from JPEGs to their best classes, so that Python does nothing for each photo."""
    tf, serve = peers.tensorflow(callers), peers.signature(NETWORK.model, callers)
    (key,) = NETWORK.shapes

    def decode(jpeg):
        # Pillow's pixels, as tfscore gives; TensorFlow's default is a few levels from them.
        pixels = tf.io.decode_jpeg(jpeg, 3, dct_method="INTEGER_ACCURATE")
        return tf.image.resize(pixels, (224, 224))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def classify(jpegs):
        pixels = tf.map_fn(decode, jpegs, fn_output_signature=tf.float32)
        return tf.math.top_k(serve(**{key: pixels / 127.5 - 1})[NETWORK.output], 3)

    # The signature does not keep its variables alive.
    classify.saved = peers.loaded(NETWORK.model, callers)
    classify.get_concrete_function()
    return classify


def best_of(jpegs, batch, callers=1):
    """An Arrow column of JPEGs to one of the type `TOP`."""
    classify, jpegs = classifier(callers), jpegs.to_pylist()
    # oneDNN can take seconds over a call of one image, so a last one goes in twice.
    filled = jpegs + jpegs[-1:] if len(jpegs) % batch == 1 else jpegs
    calls = [classify(filled[at : at + batch]) for at in range(0, len(filled), batch)]
    values, indices = (np.concatenate(parts)[: len(jpegs)] for parts in zip(*calls))
    columns = [files.as_column(each) for each in (indices.astype(np.int64), values, NAMES[indices])]
    return pyarrow.StructArray.from_arrays(columns, ["indices", "values", "labels"])


def with_map_in_arrow(batch):
    def each_batch(batches):
        for rows in batches:
            top = best_of(rows["content"], batch)
            yield pyarrow.record_batch([rows["path"], top], ["path", "top"])

    def start(spark, output):
        def run(inputs):
            spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 8 * batch)
            photos = spark.read.format("binaryFile").load(str(inputs)).select("path", "content")
            photos.mapInArrow(each_batch, f"path string, top {TOP}").write.parquet(str(output))

        return peers.files_job(run, lambda: results_in(output))

    return start


def with_daft(batch):
    def start(_spark, output):
        import daft

        # Loads the model before two threads can ask for it at once.
        sample = best_of(pyarrow.array([files.parts(FOLDER / "data")[0].read_bytes()]), batch, 2)

        @daft.func.batch(return_dtype=daft.DataType.from_arrow_type(sample.type), batch_size=batch)
        def top(jpegs):
            return best_of(jpegs.to_arrow(), batch, 2)

        def run(inputs):
            paths = daft.from_glob_path(f"{inputs}/*.jpg")
            named = paths.select("path", top(paths["path"].download()).alias("top"))
            named.write_parquet(str(output))

        return peers.files_job(run, lambda: results_in(output))

    return start


def contenders():
    best = tuning.tuned(NETWORK, "tensorflow")
    host = peers.tensorflow_host(best.onednn)
    daft_host = Host(f"Daft, oneDNN {best.onednn}", master=None, onednn=best.onednn)
    return [
        Contender("tfscore", with_tfscore, chooses_engine=True),
        Contender(ARROW, with_map_in_arrow(best.batch), host, str(best)),
        Contender(DAFT, with_daft(best.batch), daft_host, str(best)),
    ]


TO_LABELS = Workload(
    "JPEG files through MobileNetV2 to labels",
    FOLDER / "data",
    PHOTOS,
    prepare,
    contenders,
    [Target([ARROW, DAFT], 1.8)],
)
