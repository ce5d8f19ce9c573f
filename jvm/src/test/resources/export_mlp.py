"""Saves a small network at the path given, and prints some inputs with TensorFlow's outputs."""

import json
import sys

from tests.support.models import export_mlp, mlp_rows, reference

path = export_mlp(sys.argv[1])
x = mlp_rows(40)
print(json.dumps({"x": x.tolist(), "y": reference(path, x=x)["y"].tolist()}))
