"""The files that a benchmark makes once, and keeps."""

import shutil

import numpy as np
import pyarrow.parquet

from benchmarks import HOME


def is_made(name):
    return (HOME / f"{name}.done").exists()


def made(name, make):
    """The folder `name`, which `make(folder)` fills unless an earlier run did."""
    folder = HOME / name
    if not is_made(name):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (HOME / f"{name}.done").touch()
    return folder


def parts(folder):
    return sorted(folder.glob("part-*"))


def repeated(folder, copies):
    """A folder that holds each part file of `folder` so many times, as links."""

    def link(target):
        for index, part in enumerate(parts(folder) * copies):
            (target / f"part-{index:05}{part.suffix}").hardlink_to(part)

    return folder if copies == 1 else made(f"repeated/{folder.relative_to(HOME)}-{copies}", link)


def write_parquet(folder, columns, files=2):
    """Equal files with row groups of 100,000 rows, as Spark would leave them. Rows are flat."""
    table = pyarrow.table({name: as_column(values) for name, values in columns.items()})
    rows = len(table) // files
    folder.mkdir(exist_ok=True)
    for index in range(files):
        path = folder / f"part-{index:05}.parquet"
        pyarrow.parquet.write_table(table.slice(index * rows, rows), path, row_group_size=100_000)


def as_column(values):
    if values.ndim == 1:
        return pyarrow.array(values)
    offsets = np.arange(0, values.size + 1, values[0].size, dtype=np.int32)
    return pyarrow.ListArray.from_arrays(offsets, values.ravel())


def as_array(column, shape):
    """The inverse of `as_column`, without a copy; `shape` is a row's."""
    return column.flatten().to_numpy().reshape(-1, *shape) if shape else column.to_numpy()


def scores_in(folder):
    """The Parquet rows (id, score) as a matrix, in the order of the ids."""
    table = pyarrow.parquet.read_table(folder).sort_by("id")
    scores = table["score"].combine_chunks()
    flat = scores.flatten() if pyarrow.types.is_nested(scores.type) else scores
    return np.column_stack([table["id"], flat.to_numpy().reshape(len(table), -1)])


def write_calls(folder, sizes, inputs):
    """Saves `inputs(rows)`, a dict of arrays, as `TensorProto`s to time a model alone with."""
    import tensorflow as tf

    for rows in sizes:
        (folder / "calls" / str(rows)).mkdir(parents=True)
        for key, value in inputs(rows).items():
            proto = tf.io.serialize_tensor(tf.constant(value)).numpy()
            (folder / "calls" / str(rows) / key).write_bytes(proto)
