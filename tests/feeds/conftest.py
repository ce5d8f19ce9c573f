import pytest

from tests.support.scoring import Reason, identity
from tests.support.texts import echo, saved, train


@pytest.fixture(scope="session")
def fed(spark):
    """What an identity model is given for each row, or why nothing. A bare value is column `c`."""

    def given(model, spec, rows):
        rows = [row if isinstance(row, dict) else {"c": row} for row in rows]
        scored = model.predict_instances(rows, feed={"x": spec}, on_error="keep")
        return [Reason(row["_error"]) if row["_error"] else row["y"] for row in scored]

    return given


@pytest.fixture(scope="module")
def any_image(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("any"), [None] * 4)


@pytest.fixture(scope="module")
def small_image(spark, tmp_path_factory):
    return identity(tmp_path_factory.mktemp("small"), [None, 6, 8, 3])


@pytest.fixture(scope="module")
def pieces():
    return train("WordPiece")


@pytest.fixture(scope="module")
def echoing(spark, pieces, tmp_path_factory):
    return saved(tmp_path_factory.mktemp("echo"), pieces, echo)
