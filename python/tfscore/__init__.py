"""Scores Spark DataFrames and record files with TensorFlow models.

Importing this package imports neither PySpark nor TensorFlow.
"""

from tfscore._errors import TfScoreError
from tfscore._export import from_keras, from_session
from tfscore._function import ModelFunction
from tfscore._load import load
from tfscore._model import Model, Report
from tfscore._session import configure, session

__all__ = [
    "Model",
    "ModelFunction",
    "Report",
    "TfScoreError",
    "configure",
    "from_keras",
    "from_session",
    "load",
    "session",
]
