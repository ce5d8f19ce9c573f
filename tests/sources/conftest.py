import pytest

from tests.support.models import mlp_rows


@pytest.fixture(scope="session")
def rows(spark):
    """A frame of `id` and `x`, whose `x` is `mlp_rows(5)`."""
    return spark.createDataFrame(list(enumerate(mlp_rows(5).tolist())), "id long, x array<float>")
