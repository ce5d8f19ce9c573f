"""When a lower precision's results stop being close, the failure says what the table holds."""

from tests.support.precision import BROKEN, HUGE, export_sine, features
from tests.support.scoring import refused

FLAGS = "--input-table {wide} --output-table {scores} --keep id --precision int8"


def add_rows(lake, ids, size):
    rows = f"range({ids.start}, {ids.stop}, 1, 1)"
    lake.sql(f"INSERT INTO {{wide}} SELECT id, {features(size)} FROM {rows}")


def prepare(lake, folder):
    lake.model = export_sine(folder / "model")
    lake.create("wide", "id long, x array<float>")


def test_nothing_is_committed_to_a_table(lake, tmp_path):
    prepare(lake, tmp_path)
    add_rows(lake, range(200), HUGE)
    lake.create("scores", "id long, y array<float>")
    with refused(*BROKEN, f"Nothing was committed to the table '{lake['scores']}'."):
        lake.predict(FLAGS)
    assert lake.rows("scores") == []


def test_a_checkpoint_keeps_its_earlier_batches(logged_lake, tmp_path):
    lake, flags = logged_lake, f"{FLAGS} --checkpoint {tmp_path}/state"
    prepare(lake, tmp_path)
    add_rows(lake, range(8), 1)
    add_rows(lake, range(8, 10_008), HUGE)
    limit = {"delta": "maxFilesPerTrigger", "iceberg": "streaming-max-files-per-micro-batch"}
    with refused(*BROKEN, "batches before batch 1, of which this run committed 8 rows"):
        lake.predict(f"{flags} --input-options {limit[lake.kind]}=1")
    assert lake.rows("scores", "id") == [(index,) for index in range(8)]
    assert lake.predict(flags.replace("int8", "float32")).startswith("Wrote 10,000 rows")
