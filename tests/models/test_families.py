"""Every family of keras.applications equals TensorFlow, and runs in ONNX Runtime."""

import pkgutil

import numpy as np
import pyarrow.parquet
import pytest

import tfscore
from tests.support import families

pytestmark = pytest.mark.all


def test_no_family_is_left_out():
    import keras
    from keras.src import applications

    covered = {getattr(keras.applications, name).__module__ for name in families.KERAS_3}
    modules = pkgutil.iter_modules(applications.__path__, f"{applications.__name__}.")
    assert covered == {each.name for each in modules if not each.name.endswith("utils")}


@pytest.mark.parametrize("name", families.EXPORTS)
def test_a_stock_export_runs_in_onnx_runtime(spark, tmp_path, name, capfd):
    folder = families.exported(name)
    expected = np.load(folder / "expected.npy")
    tolerance = 2e-4 * np.abs(expected).max()
    assert expected.std(axis=0).max() > 25 * tolerance, "the rows' results are too alike"

    model = tfscore.load(folder / "model", engine="onnxruntime")
    report = families.score(model, folder, tmp_path)

    found = pyarrow.parquet.read_table(tmp_path / "second")
    np.testing.assert_allclose(found.column(0).to_pylist(), expected, rtol=0, atol=tolerance)
    assert "depends on the rest of its batch" not in capfd.readouterr().err
    assert report.engine == "onnxruntime"
    assert ("No stage needs TensorFlow" in model.explain()) == (name != "jpeg_decoding")
