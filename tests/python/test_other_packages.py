"""Runs the tests that need another Keras, or another backend, each in a Python of its own."""

from pathlib import Path

import pytest

from tests.support import packages

pytestmark = pytest.mark.release
HERE = Path(__file__).parent


def test_keras_hub():
    packages.run_tests([HERE / "on_keras_hub.py"], [packages.wheels(*packages.KERAS_HUB)])


def test_keras_hub_on_the_jax_backend():
    folders = [packages.wheels(*packages.KERAS_HUB), packages.wheels(*packages.JAX)]
    some = "-k", "memory and not roberta"
    packages.run_tests([HERE / "on_keras_hub.py", *some], folders, KERAS_BACKEND="jax")


def test_the_jax_backend():
    folder = packages.wheels(*packages.JAX)
    packages.run_tests([HERE / "on_other_backend.py"], [folder], KERAS_BACKEND="jax")


def test_the_torch_backend():
    folder, env = packages.torch()
    packages.run_tests([HERE / "on_other_backend.py"], [folder], KERAS_BACKEND="torch", **env)
