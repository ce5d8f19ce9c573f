"""Moves a whole suite's models to ONNX Runtime, which a short job would never reach."""

import contextlib
from unittest import mock

import tfscore

# An executor returns TensorFlow's results until it has compared so many calls.
TRIAL_CALLS = 4


@contextlib.contextmanager
def preferring_onnx_runtime():
    load, predict_instances = tfscore.load, tfscore.Model.predict_instances
    moved = []

    def load_translated(path, **options):
        model = load(path, **options)
        # A model that cannot be run is for the test to find.
        with contextlib.suppress(tfscore.TfScoreError):
            if model._backend.explain()["engine"] == "onnxruntime":
                moved.append(path)
                return load(path, **{**options, "engine": "onnxruntime"})
        return model

    def predict_after_the_trial(*arguments, **options):
        return [predict_instances(*arguments, **options) for _ in range(TRIAL_CALLS + 1)][-1]

    with (
        mock.patch.object(tfscore, "load", load_translated),
        mock.patch.object(tfscore.Model, "predict_instances", predict_after_the_trial),
    ):
        yield
    assert moved, "no model of this module was moved to ONNX Runtime"
