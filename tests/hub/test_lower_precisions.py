"""Real weights and real inputs in int8 and bfloat16, against float32. Each prints its figures."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tfscore
from benchmarks import accuracy, files
from benchmarks.networks.text import sentences
from tests.support import resnet

pytestmark = pytest.mark.all

SENTENCES, PHOTOS = 400, 300
# test_real_models.py holds their float32 results to PyTorch's.
TEXT_MODELS = {
    "distilbert": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "logits"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "sentence_embedding"),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", "sentence_embedding"),
}


@dataclasses.dataclass
class Job:
    path: object
    rows: object
    feed: dict
    output: str
    expected: np.ndarray | None = None

    def run(self, folder, precision):
        """The results in the order of the rows, and the report."""
        model = tfscore.load(self.path, precision=precision)
        options = {"keep": ["id"], "fetch": {"score": self.output}, "output_format": "parquet"}
        report = model.write(self.rows, folder / precision, feed=self.feed, **options)
        return files.scores_in(folder / precision)[:, 1:], report


def text_job(spark, folder, source, output):
    rows = spark.createDataFrame(list(enumerate(sentences(SENTENCES))), "id long, text string")
    job = Job(f"hf://{source}", rows, {"input_ids": "tokenize(text)"}, output)
    job.expected, _ = job.run(folder, "float32")
    return job


def photo_job(spark, folder):
    """The expected results are TensorFlow's own."""
    path, photos = resnet.export(folder / "model"), resnet.crops(PHOTOS)
    saved = tf.saved_model.load(str(path))

    def logits(batch):
        pixels = np.float32((np.asarray(batch) - resnet.MEAN) / resnet.DEVIATION)
        return saved.signatures["serving_default"](pixels=pixels)["output_0"].numpy()

    # Weights in the wrong places would give labels that agree, and mean nothing.
    obvious = [resnet.photograph(name).resize((224, 224)) for name in ("chelsea.png", "coffee.png")]
    cat, coffee = (resnet.labels()[index] for index in logits(obvious).argmax(1))
    assert (" cat" in cat, coffee) == (True, "espresso"), cat

    expected = np.concatenate([logits(photos[at : at + 10]) for at in range(0, PHOTOS, 10)])
    rows = [(index, photo.tobytes()) for index, photo in enumerate(photos)]
    frame = spark.createDataFrame(rows, "id long, photo binary")
    return Job(path, frame, resnet.FEED, "output_0", expected)


@pytest.fixture(scope="module", params=[*TEXT_MODELS, "resnet"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def job(name, spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    if name == "resnet":
        return photo_job(spark, folder)
    return text_job(spark, folder, *TEXT_MODELS[name])


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_labels_and_embeddings_stay_close(name, job, precision, tmp_path, capsys):
    found, report = job.run(tmp_path, precision)
    if job.output == "sentence_embedding":
        figures, rows = accuracy.of_embeddings(job.expected, found), len(found)
    else:
        figures = accuracy.of_logits(job.expected, found)
        rows = accuracy.has_clear_label(job.expected).sum()
    distance = np.linalg.norm(found - job.expected) / np.linalg.norm(job.expected)
    with capsys.disabled():
        print(
            f"\n{name}, {precision}: ran {report.precision} at a distance of {distance:.2%} "
            f"(reported {report.distance:.2%}); over {rows} of {len(found)} rows:",
            ", ".join(f"{what} {value:.4f}" for what, value in figures.items()),
        )
    assert rows > len(found) / 2
    assert all(value >= accuracy.LEAST[what] for what, value in figures.items()), figures
    if (precision, report.precision) == ("bfloat16", "float32"):
        pytest.skip("this processor gains nothing from bfloat16, so float32 ran")
    assert report.precision == precision
