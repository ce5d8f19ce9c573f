"""A real MLflow registry on SQLite, and models to keep in it."""

import numpy as np
import tensorflow as tf

PLANS = ["free", "team", "pro"]
USERS = {
    "age": np.array([[23], [41], [67], [35], [52]], "float32"),
    # Keras 3 takes strings from MLflow only as a flat array of objects.
    "plan": np.array(["pro", "free", "other", "team", "pro"], object),
}
# Without these, MLflow loads each model in a new process to infer them.
QUICKLY = {"pip_requirements": []}


def start(folder, monkeypatch):
    """Makes this process and its children use a new store, and returns MLflow."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    import mlflow

    with monkeypatch.context() as inside:
        inside.chdir(folder)  # MLflow puts its default experiment in the current folder.
        experiment = mlflow.create_experiment("tests", (folder / "artifacts").as_uri())
    mlflow.set_experiment(experiment_id=experiment)
    return mlflow


def register(mlflow, name, source, alias=None):
    """Adds a folder or a logged model as the next version of `name`."""
    version = int(mlflow.register_model(str(source), name).version)
    if alias:
        mlflow.MlflowClient().set_registered_model_alias(name, alias, version)
    return version


def churn(keras, seed=0):
    """Named inputs, a lookup and a norm that were adapted, and dropout."""
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    age, plan = keras.Input((1,), name="age"), keras.Input((), name="plan", dtype="string")
    scale, lookup = layers.Normalization(), layers.StringLookup(output_mode="one_hot")
    scale.adapt(USERS["age"])
    lookup.adapt(PLANS)
    features = layers.concatenate([scale(age), _as_floats(keras, lookup(plan))])
    hidden = layers.Dropout(0.5)(layers.Dense(8, "tanh")(features))
    return keras.Model({"age": age, "plan": plan}, layers.Dense(1, "sigmoid")(hidden))


def _as_floats(keras, values):
    return keras.ops.cast(values, "float32") if keras.__name__ == "keras" else values


def churn_scores(network):
    return network.predict({name: tf.constant(column) for name, column in USERS.items()}, verbose=0)


def users(spark):
    rows = zip(range(5), USERS["age"][:, 0].tolist(), USERS["plan"].tolist())
    return spark.createDataFrame(list(rows), "id long, age float, plan string")


class Scale(tf.Module):
    """`x @ weights`, from [N, 4] to [N, 2], whose call is its signature."""

    def __init__(self, factor):
        self.weights = tf.Variable(np.arange(8, dtype="float32").reshape(4, 2) * factor)

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def __call__(self, x):
        return x @ self.weights


class BareScale(Scale):
    """The same with no input_signature, which TensorFlow saves with no signature."""

    @tf.function
    def __call__(self, x):
        return x @ self.weights


def scores(model, df, **options):
    """The last column, in the order of `id`."""
    return [row[-1] for row in model.predict(df, **options).orderBy("id").collect()]
