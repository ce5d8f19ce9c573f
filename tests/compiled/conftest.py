import pytest


@pytest.fixture
def turn_off_tensorflow(conf):
    """From its call on, the session behaves as on a machine that has no TensorFlow."""
    return lambda: conf("spark.tfscore.tensorflow.path", "none")
