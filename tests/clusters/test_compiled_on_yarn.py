"""Stock models on YARN, with its default memory and no TensorFlow on the executors."""

import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import commands, images
from tests.support.models import reference
from tests.support.pretrained import embeddings
from tests.support.records import part_lines

pytestmark = pytest.mark.all


@pytest.fixture
def scored(yarn, tmp_path):
    """Runs a job, checks that no executor had TensorFlow, and gives its rows in order."""

    def run(model, *arguments):
        job = ["--model", model, "--input", tmp_path / "in", "--output", tmp_path / "out"]
        # The driver's own Python has the wheel, and would be found on this one machine.
        hidden = commands.conf_flags({"spark.tfscore.tensorflow.path": "none"})
        done = yarn.tfscore("client", "predict", *job, *arguments, "--json", *hidden, overhead=None)
        report = json.loads(done.stdout)
        assert (report["engine"], report["failed_rows"]) == ("onnxruntime", 0)
        assert "runs on ONNX Runtime" in yarn.container_logs()
        assert "TensorFlow" not in yarn.container_logs()
        return [json.loads(line) for line in part_lines(tmp_path / "out")]

    (tmp_path / "in").mkdir()
    return run


def write_json(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_photos_through_mobilenet(scored, tmp_path):
    keras.utils.set_random_seed(0)
    photos, network = images.photographs(24, 224), keras.applications.MobileNetV2(weights=None)
    images.calibrate(network, np.float32(photos))
    network.export(tmp_path / "model", verbose=False)
    for index, photo in enumerate(photos):
        (tmp_path / "in" / f"{index:02}.png").write_bytes(tf.io.encode_png(photo).numpy())
    (name,) = (
        tf.saved_model.load(tmp_path / "model").signatures["serve"].structured_input_signature[1]
    )

    rows = scored(tmp_path / "model", "--feed", f"{name}=decode_image(content)", "--keep", "_file")

    found = [row["output_0"] for row in sorted(rows, key=lambda row: row["_file"])]
    np.testing.assert_allclose(found, network(np.float32(photos)), rtol=1e-3, atol=1e-7)


def test_sentences_through_minilm(scored, tmp_path):
    from benchmarks.networks.text import sentences

    commands.run(sys.executable, "-m", "benchmarks.minilm_export", tmp_path / "model")
    texts = [*sentences(150), "", "Crème brûlée 🍮 à Zürich, 東京", " ".join(sentences(40))]
    write_json(tmp_path / "in" / "texts.json", ({"id": i, "text": t} for i, t in enumerate(texts)))

    rows = scored(
        *(tmp_path / "model", "--feed", "input_ids=tokenize(text)", "--keep", "id"),
        *("--fetch", "y=l2_normalize(mean_pool(last_hidden_state))"),
    )

    found = [row["y"] for row in sorted(rows, key=lambda row: row["id"])]
    np.testing.assert_allclose(found, embeddings(tmp_path / "model", texts, longest=256), atol=1e-5)


def test_a_keras_model_with_string_lookups(scored, tmp_path):
    keras.utils.set_random_seed(0)
    cities, layers = ["Oslo", "Lima", "東京", "Zürich"], keras.layers
    city, user = (keras.Input((1,), dtype="string", name=name) for name in ("city", "user"))
    age = keras.Input((1,), name="age")
    features = [
        layers.StringLookup(vocabulary=cities, output_mode="one_hot")(city),
        layers.Flatten()(layers.Embedding(64, 4)(layers.Hashing(64)(user))),
        layers.Discretization([18.0, 40.0, 65.0], output_mode="one_hot")(age),
    ]
    hidden = layers.Dense(16, "relu")(layers.Concatenate()(features))
    inputs = {"city": city, "user": user, "age": age}
    keras.Model(inputs, layers.Dense(1)(hidden)).export(tmp_path / "model", verbose=False)
    places = [*cities, "", "nowhere"]
    people = [{"city": places[i % 6], "user": f"u{i}", "age": i / 5} for i in range(500)]
    write_json(tmp_path / "in" / "people.json", people)

    rows = scored(tmp_path / "model", "--keep", "age")

    columns = {name: [[person[name]] for person in people] for name in inputs}
    found = [row["output_0"] for row in sorted(rows, key=lambda row: row["age"])]
    np.testing.assert_allclose(
        found, reference(tmp_path / "model", **columns)["output_0"], atol=1e-5
    )
