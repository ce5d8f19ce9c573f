"""The exports that record.py wrote, and how to compare results with their own library's."""

import dataclasses
import json
from pathlib import Path

import numpy as np

STORED = Path(__file__).parent / "stored"
NAMES = sorted(folder.name for folder in STORED.iterdir())


@dataclasses.dataclass(frozen=True)
class Case:
    path: Path
    schema: str
    inputs: dict
    results: dict

    @classmethod
    def read(cls, name, root=STORED):
        recorded = json.loads((root / name / "expected.json").read_text())
        return cls(root / name / "model.onnx", **recorded)

    @property
    def fetch(self):
        return {f"y{at}": spec for at, spec in enumerate(self.results)}

    def frame(self, spark):
        return spark.createDataFrame(list(zip(*self.inputs.values())), self.schema).coalesce(1)

    def check(self, rows):
        """`rows` were scored with `fetch`."""
        for column, spec in self.fetch.items():
            found, wanted = np.array([row[column] for row in rows]), np.array(self.results[spec])
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, 1e-5, 1e-5, err_msg=spec, strict=True)
            else:
                assert found.tolist() == wanted.tolist(), spec
