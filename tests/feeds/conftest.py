import pytest

from tests.support.scoring import Reason


@pytest.fixture(scope="session")
def fed(spark):
    """What an identity model is given for each row, or why nothing. A bare value is column `c`."""

    def given(model, spec, rows):
        rows = [row if isinstance(row, dict) else {"c": row} for row in rows]
        scored = model.predict_instances(rows, feed={"x": spec}, on_error="keep")
        return [Reason(row["_error"]) if row["_error"] else row["y"] for row in scored]

    return given
