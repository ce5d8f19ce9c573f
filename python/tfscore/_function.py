"""A model as a function of columns."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Union

from tfscore._errors import TfScoreError

if TYPE_CHECKING:
    from pyspark.sql import Column

ColumnOrName = Union["Column", str]


class ModelFunction:
    """What `Model.function` returns. One fetch gives that value, and several a struct."""

    def __init__(self, function_id: str, *, is_connect: bool) -> None:
        self._id = function_id
        self._is_connect = is_connect

    def __call__(self, /, *columns: ColumnOrName, **named: ColumnOrName) -> Column:
        """A Column. Each argument is a Column, or a column's name."""
        from pyspark.sql import Column

        # PySpark's own choice follows the process's environment, and not the model's session.
        if self._is_connect:
            from pyspark.sql.connect.functions import call_function, lit
        else:
            from pyspark.sql.functions import call_function, lit

        for name, value in [*enumerate(columns, 1), *named.items()]:
            if not isinstance(value, (Column, str)):
                raise TfScoreError(
                    f"The argument {name!r} is a {type(value).__name__}; expected a Column, or a "
                    "column's name. For a constant, use lit(...). For a DataFrame, use predict."
                )
        constants = lit(self._id), lit(json.dumps(list(named)))
        return call_function("tfscore_call", *constants, *columns, *named.values())
