"""Local output has the permissions that Spark's own writer gives it."""

import stat

import pytest

import tfscore
from tests.support.jobs import write_shards


def modes(folder):
    """The permissions that occur in a tree, for its folders (True) and for its files."""
    paths = [folder, *folder.rglob("*")]
    return {(path.is_dir(), oct(stat.S_IMODE(path.stat().st_mode))) for path in paths}


@pytest.mark.parametrize("umask", ["077", "002"])
def test_local_output_follows_hadoops_umask(spark, lookup, conf, tmp_path, umask):
    source, model = write_shards(tmp_path / "in", count=2, bad=[3]), tfscore.load(lookup)
    conf("fs.permissions.umask-mode", umask)
    # A cached file system would keep the umask that the session started with.
    conf("fs.file.impl.disable.cache", "true")
    # New folders inherit this bit, which a group's shared folder relies on.
    tmp_path.chmod(0o2700)
    rows = spark.range(3).toDF("x")
    rows.write.json(f"{tmp_path}/spark/out")
    expected = modes(tmp_path / "spark")
    assert (False, oct(0o666 & ~int(umask, 8))) in expected

    for name, mode in [("a", "error"), ("a", "append"), ("a", "overwrite"), ("b", "resume")]:
        model.predict_files(source, tmp_path / name / "out", mode=mode, on_error="skip")
        assert modes(tmp_path / name) == expected, mode
    model.write(rows, tmp_path / "write" / "out")
    rows.write.format("tfrecord").save(f"{tmp_path}/records/out")
    assert modes(tmp_path / "write") == modes(tmp_path / "records") == expected
