"""Writes stock ONNX exports, each beside a few rows and its own library's predictions for them.

python -m tests.support.packages -m tests.onnx.record tests/onnx/stored [NAME]...
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 7
PLANS = np.array(["free", "équipe", "pro"])
# Neither in order of appearance nor the same as their positions.
NUMBERED = np.array([10, 3, 7])
TOPICS = {
    "power": "battery charger cable dead lasts hours",
    "screen": "screen bright glass cracked pixels dim",
    "sound": "speaker loud bass quiet noise volume",
}
RECORDERS = {}


def recorder(function):
    """It writes `path`, and returns the inputs by name and the results by fetch."""
    RECORDERS[function.__name__] = function
    return function


def features(rows=200, missing=0.0):
    """Rows of four numbers, a class of three for each, and an amount."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 4)).astype("float32")
    amounts = x @ [1, -2, 0.5, 1] + random.normal(size=rows)
    x[random.random(x.shape) < missing] = np.nan
    return x, np.digitize(amounts, [-1, 1]), amounts


def from_torch(path, *, is_batched, **options):
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = torch.nn.Conv2d(2, 8, 3), torch.nn.BatchNorm2d(8)
            self.norm.running_mean.normal_()
            self.head = torch.nn.Linear(8 * 4 * 4, 3)

        def forward(self, pixels):
            maps = torch.nn.functional.gelu(self.norm(self.convolution(pixels)))
            return self.head(maps.view(maps.size(0), -1))

    torch.manual_seed(0)
    network, x = Network().eval(), torch.randn(ROWS, 2, 6, 6)
    if is_batched and options["dynamo"]:
        options["dynamic_shapes"] = [{0: "batch"}]
    elif is_batched:
        options["dynamic_axes"] = {"pixels": {0: "batch"}, "logits": {0: "batch"}}
    names = {"input_names": ["pixels"], "output_names": ["logits"]}
    torch.onnx.export(network, (x[: 2 if is_batched else 1],), path, **names, **options)
    return {"pixels": x.numpy()}, {"logits": network(x).detach().numpy()}


@recorder
def torch_dynamo(path):
    return from_torch(path, is_batched=True, dynamo=True, external_data=False)


@recorder
def torch_script(path):
    return from_torch(path, is_batched=True, dynamo=False)


@recorder
def torch_external_data(path):
    return from_torch(path, is_batched=True, dynamo=True, external_data=True)


@recorder
def torch_dynamo_batch_of_1(path):
    return from_torch(path, is_batched=False, dynamo=True, external_data=False)


@recorder
def torch_script_batch_of_1(path):
    return from_torch(path, is_batched=False, dynamo=False)


@recorder
def torch_uneven_lengths(path):
    """It has no mask, so padding would change its results."""
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.lstm = torch.nn.Embedding(20, 4), torch.nn.LSTM(4, 5, batch_first=True)

        def forward(self, ids):
            return self.lstm(self.words(ids))[0][:, -1]

    torch.manual_seed(0)
    network, rows = Network().eval(), [torch.randint(20, [n]) for n in [3, 1, 9, 3, 3, 6, 9]]
    axes = {"ids": {0: "batch", 1: "steps"}, "state": {0: "batch"}}
    names = {"input_names": ["ids"], "output_names": ["state"]}
    torch.onnx.export(network, (rows[0][None],), path, dynamo=False, dynamic_axes=axes, **names)
    states = torch.cat([network(row[None]) for row in rows]).detach().numpy()
    return {"ids": [row.numpy() for row in rows]}, {"state": states}


@recorder
def keras_two_inputs(path):
    import keras
    import onnx

    keras.utils.set_random_seed(0)
    amounts, item = keras.Input((4,), name="amounts"), keras.Input((), name="item", dtype="int32")
    joined = keras.layers.concatenate([amounts, keras.layers.Embedding(ROWS, 3)(item)])
    hidden = keras.layers.Dropout(0.5)(keras.layers.Dense(8, "relu")(joined))
    network = keras.Model([amounts, item], keras.layers.Dense(3, "softmax")(hidden))
    inputs = {"amounts": features(ROWS)[0], "item": np.arange(ROWS, dtype="int32")}
    results = network.predict(list(inputs.values()), verbose=0)
    network.export(path, format="onnx")
    return inputs, {onnx.load(path).graph.output[0].name: results}


def classes(model, x, label="output_label", probabilities="output_probability"):
    """The results of a classifier, whose probabilities are a ZipMap under these usual names."""
    results = {label: model.predict(x), probabilities: model.predict_proba(x)}
    if label == "output_label":
        results[f"label(argmax({probabilities}))"] = model.predict(x).astype(str)
    return results


def from_sklearn(path, model, x, y, **options):
    import skl2onnx

    path.write_bytes(skl2onnx.to_onnx(model.fit(x, y), x[:1], **options).SerializeToString())
    return model


@recorder
def sklearn_forest(path):
    from sklearn.ensemble import RandomForestClassifier

    x, y, _ = features()
    forest = RandomForestClassifier(5, max_depth=3, random_state=0)
    return {"X": x[:ROWS]}, classes(from_sklearn(path, forest, x, NUMBERED[y]), x[:ROWS])


@recorder
def sklearn_forest_of_two_classes(path):
    """With two classes, each converter writes the score of only one."""
    from sklearn.ensemble import RandomForestClassifier

    x, y, _ = features()
    forest = from_sklearn(
        path, RandomForestClassifier(5, max_depth=3, random_state=0), x, y.clip(0, 1)
    )
    return {"X": x[:ROWS]}, classes(forest, x[:ROWS])


@recorder
def sklearn_string_labels(path):
    from sklearn.linear_model import LogisticRegression

    x, y, _ = features()
    return {"X": x[:ROWS]}, classes(from_sklearn(path, LogisticRegression(), x, PLANS[y]), x[:ROWS])


@recorder
def sklearn_pipeline(path):
    """Each column is an input of its own, and one of them holds strings."""
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x, y, _ = features()
    plans = pd.Series(PLANS[np.digitize(x[:, 1], [-0.5, 0.5])], dtype=object)
    table = pd.DataFrame({"age": x[:, 0], "visits": (x[:, 3] * 5).astype("int64"), "plan": plans})
    columns = make_column_transformer(
        (StandardScaler(), ["age", "visits"]), (OneHotEncoder(handle_unknown="ignore"), ["plan"])
    )
    model = from_sklearn(path, make_pipeline(columns, LogisticRegression()), table, y.clip(0, 1))
    rows = table[:ROWS].copy()
    rows.loc[2, "plan"] = "never seen"
    return {name: rows[name].to_numpy() for name in rows}, classes(model, rows)


@recorder
def sklearn_tfidf(path):
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    random = np.random.default_rng(0)
    topics = random.choice(list(TOPICS), 60)
    texts = [" ".join(random.choice(f"the is {TOPICS[each]}".split(), 5)) for each in topics]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    from_sklearn(path, model, texts, topics, initial_types=[("text", StringTensorType([None, 1]))])
    rows = np.array([*texts[: ROWS - 2], "The BATTERY is dead, dead!", "loud and unheard of"])
    return {"text": rows}, classes(model, rows)


@recorder
def sklearn_regressor(path):
    from sklearn.ensemble import GradientBoostingRegressor

    x, _, y = features()
    model = from_sklearn(path, GradientBoostingRegressor(n_estimators=5, random_state=0), x, y)
    return {"X": x[:ROWS]}, {"variable": model.predict(x[:ROWS])[:, None]}


@recorder
def sklearn_doubles(path):
    from sklearn.linear_model import Ridge

    x, _, y = features()
    x = x.astype("float64")
    return {"X": x[:ROWS]}, {
        "variable": from_sklearn(path, Ridge(), x, y).predict(x[:ROWS])[:, None]
    }


def boosted(path, model, converter, class_count=None):
    """Fits and exports the model, and returns some rows. These libraries take missing values."""
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    x, y, amounts = features(missing=0.15)
    model.fit(x, y.clip(0, class_count - 1) if class_count else amounts)
    types = [("input", FloatTensorType([None, 4]))]
    exported = getattr(onnxmltools, converter)(model, initial_types=types)
    path.write_bytes(exported.SerializeToString())
    return x[:ROWS]


@recorder
def xgboost_classifier(path, class_count=3):
    import xgboost

    model = xgboost.XGBClassifier(n_estimators=3, max_depth=3)
    x = boosted(path, model, "convert_xgboost", class_count)
    return {"input": x}, classes(model, x, "label", "probabilities")


@recorder
def xgboost_two_classes(path):
    return xgboost_classifier(path, 2)


@recorder
def xgboost_regressor(path):
    import xgboost

    model = xgboost.XGBRegressor(n_estimators=4, max_depth=3)
    x = boosted(path, model, "convert_xgboost")
    return {"input": x}, {"variable": model.predict(x)[:, None]}


@recorder
def lightgbm_classifier(path, class_count=3):
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=3, learning_rate=0.5, num_leaves=6, verbose=-1)
    x = boosted(path, model, "convert_lightgbm", class_count)
    named = {"label(argmax(probabilities))": model.predict(x).astype(str)}
    return {"input": x}, {**classes(model, x, "label", "probabilities"), **named}


@recorder
def lightgbm_two_classes(path):
    return lightgbm_classifier(path, 2)


@recorder
def lightgbm_regressor(path):
    import lightgbm

    model = lightgbm.LGBMRegressor(n_estimators=4, num_leaves=6, verbose=-1)
    x = boosted(path, model, "convert_lightgbm")
    return {"input": x}, {"variable": model.predict(x)[:, None]}


def spark_type(value):
    value = np.asarray(value)
    names = {"float32": "float", "float64": "double", "int32": "int", "int64": "long"}
    return "array<" * value.ndim + names.get(value.dtype.name, "string") + ">" * value.ndim


def without_stack_traces(path):
    """PyTorch notes the source files of each node, with the paths of this machine."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        kept = [each for each in node.metadata_props if each.key != "pkg.torch.onnx.stack_trace"]
        node.ClearField("metadata_props")
        node.metadata_props.extend(kept)
    path.write_bytes(model.SerializeToString())


def record(name, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    inputs, results = RECORDERS[name](folder / "model.onnx")
    without_stack_traces(folder / "model.onnx")
    case = {
        "schema": ", ".join(f"{key} {spark_type(rows[0])}" for key, rows in inputs.items()),
        "inputs": {key: [np.asarray(row).tolist() for row in rows] for key, rows in inputs.items()},
        "results": {fetch: rows.tolist() for fetch, rows in results.items()},
    }
    (folder / "expected.json").write_text(json.dumps(case) + "\n")


if __name__ == "__main__":
    for name in sys.argv[2:] or RECORDERS:
        record(name, Path(sys.argv[1], name))
