"""Whatever a server does, the output is the undisturbed one, or the job says why there is none."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from py4j.protocol import Py4JJavaError

import tfscore
from tests.support import jobs, records
from tests.support.models import export
from tests.support.scoring import Reason, column, frame, job_fails, outcomes, refused
from tests.support.serving import Code, StandIn

SETTING = "spark.tfscore.serving."
ROWS = 10_000


def numbers(spark, rows=ROWS, partitions=2):
    return spark.range(0, rows, 1, partitions).selectExpr("id % 10000 AS x")


def assert_undisturbed(spark, address, rows=ROWS, **options):
    """With `keep`, a row that was wrongly blamed would be null."""
    scored = tfscore.load(address).predict(numbers(spark, rows), on_error="keep", **options)
    assert scored.select("y").toArrow()["y"].to_pylist() == [x % 10_000 * 3 for x in range(rows)]


def at_call(number, action):
    return lambda call, *_: action() if call == number else None


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_tenth_of_the_calls_fail(spark, server, address):
    server.switches.failing = 0.1
    assert_undisturbed(spark, address, batch_size=50)
    assert server.seen.failed > 10


def test_the_server_is_restarted_in_mid_job(spark, server, address):
    def restart():
        server.stop()
        time.sleep(0.5)
        server.start()

    restarting = threading.Thread(target=restart)
    server.switches.delay, server.switches.before = 0.005, at_call(30, restarting.start)
    assert_undisturbed(spark, address, batch_size=50)
    restarting.join()


@pytest.mark.parametrize("batch_size", [None, 500])
def test_the_largest_batch_is_learnt_from_a_refusal(spark, server, address, batch_size):
    server.switches.most_rows = 100
    assert_undisturbed(spark, address, 40_000, batch_size=batch_size)
    sizes = server.seen.sizes
    assert max(sizes) > 100 >= max(sizes[len(sizes) // 2 :])
    assert sizes.count(100) > 200
    assert batch_size or sum(sizes) <= 1.02 * 40_000


def test_the_largest_message_is_learnt_from_a_refusal(spark, lookup):
    server = StandIn(options={"grpc.max_receive_message_length": 2000})
    try:
        assert_undisturbed(spark, server.serve("small", lookup), batch_size=1000)
    finally:
        server.stop()
    assert 100 < max(server.seen.sizes) < 250


@pytest.mark.parametrize("rows", [300, 50_000])
def test_checks_and_tuning_add_at_most_a_fiftieth_to_the_rows(spark, server, address, rows):
    assert_undisturbed(spark, address, rows)
    assert rows < sum(server.seen.sizes) <= 1.02 * rows


def test_calls_overlap_up_to_the_executors_bound(spark, server, address, conf):
    conf(SETTING + "concurrency", 5)
    server.switches.delay = 0.02
    assert_undisturbed(spark, address, 2000, batch_size=20)
    assert server.seen.most_in_flight == 5


def test_a_call_that_hangs_is_sent_again(spark, server, address, conf):
    conf(SETTING + "timeout", "500ms")
    is_over = threading.Event()
    server.switches.before = at_call(3, lambda: is_over.wait(60))
    try:
        assert_undisturbed(spark, address, 1000)
        assert server.seen.in_flight >= 1
    finally:
        is_over.set()


def test_a_server_that_stays_busy_fails_the_job_and_no_row(spark, server, address, conf):
    conf(SETTING + "retries", 2)
    server.switches.failing = 1
    with refused("version 1 of", "3 attempts", "not now", "raise spark.tfscore.serving.retries"):
        tfscore.load(address).predict_instances([1], on_error="keep")
    assert server.seen.sizes == [1, 1, 1]


def test_a_row_is_not_blamed_for_a_call_that_it_was_batched_with(spark, server, address):
    server.switches.delay, server.switches.shares_rejections = 0.005, True
    xs = [-1 if x % 25 == 20 else x for x in range(100)]
    found = outcomes(tfscore.load(address), frame(spark, "x long", xs), batch_size=1)
    assert found == [Reason("is not in") if x < 0 else 3 * x for x in xs]


def test_no_row_is_blamed_for_the_bad_rows_of_other_executors(spark, server, address):
    def reject_some(_number, _request, context):
        if server.random.random() < 0.4:
            context.abort(Code.INVALID_ARGUMENT, "a bad value in the batch")

    model = tfscore.load(address)
    assert model.predict_instances([1]) == [{"y": 3}]
    server.switches.before = reject_some
    xs = [-1 if x == 30 else x for x in range(60)]
    found = outcomes(model, frame(spark, "x long", xs))
    assert found == [Reason("rejected") if x < 0 else 3 * x for x in xs]


def test_a_server_that_starts_to_reject_everything_fails_the_job_and_no_row(server, address, conf):
    conf(SETTING + "retries", 2)
    model = tfscore.load(address)
    assert model.predict_instances([1]) == [{"y": 3}]
    server.switches.before = lambda _n, _r, context: context.abort(Code.INVALID_ARGUMENT, "no")
    with refused("now rejects a call", "no row is to blame"):
        model.predict_instances([2], on_error="keep")


def test_a_rejection_that_is_not_text_still_names_the_row(spark, server, tmp_path):
    def parse(x):
        return {"y": tf.strings.to_number(x)}

    path = export(tmp_path / "model", parse, x=tf.TensorSpec([None], tf.string))
    xs = [b"1", b"\xff\xfe", "é".encode() * 700, b"x" + "é".encode() * 700, b"2"]
    found = outcomes(tfscore.load(server.serve("bytes", path)), frame(spark, "x binary", xs))
    assert found == [1, *[Reason("could not correctly convert")] * 3, 2]


def test_the_first_bad_row_is_named(spark, address):
    df = frame(spark, "x long", [-1 if x in (700, 900) else x for x in range(1000)])
    with job_fails("Row 700 of partition 0", "the model rejected the input"):
        tfscore.load(address).predict(df).collect()


def test_a_rollout_in_mid_job_mixes_no_versions(spark, server, address, tmp_path):
    name, new = address.split("/")[-1], jobs.export_lookup(tmp_path / "new", 5)
    server.switches.before = at_call(3, lambda: server.serve(name, new, 2))
    assert_undisturbed(spark, address, batch_size=100)
    assert server.seen.versions == {1}
    assert tfscore.load(address).predict_instances([1]) == [{"y": 5}]


def test_an_unloaded_version_fails_by_name_and_only_it_can_resume(
    server, address, lookup, tmp_path, conf
):
    conf(SETTING + "retries", 1)
    name, new = address.split("/")[-1], jobs.export_lookup(tmp_path / "new", 5)
    shards, options = jobs.write_shards(tmp_path / "in"), {"mode": "resume", **jobs.TEXT}
    model, parts = tfscore.load(address), tmp_path / "out"

    def unload_once_a_part_is_done(*_):
        if list(parts.glob("_tfscore_resume/parts/*.json")):
            server.models[name].pop(1, None)

    server.serve(name, new, 2)
    server.switches.before = unload_once_a_part_is_done
    with refused(f"no longer has version 1 of {address}"):
        model.predict_files(shards, parts, shards=4, **options)
    with refused('version was "1" and is now "2"'):
        tfscore.load(address).predict_files(shards, parts, shards=4, **options)
    server.switches.before = None
    server.serve(name, lookup, 1)
    report = tfscore.load(address, version=1).predict_files(shards, parts, shards=4, **options)
    assert report.resumed_parts > 0
    assert records.part_lines(parts) == jobs.lines(range(200))


def test_a_cancelled_job_drops_its_calls(spark, server, address):
    def hang(_number, _request, context):
        wait_until(lambda: not context.is_active())
        context.abort(Code.CANCELLED, "")

    server.switches.before = hang
    scored = tfscore.load(address).predict(numbers(spark))
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(scored.collect)
        wait_until(lambda: server.seen.in_flight == 4)
        spark.sparkContext.cancelAllJobs()
        with pytest.raises(Py4JJavaError, match="cancel"):
            job.result()
    wait_until(lambda: server.seen.in_flight == 0)
    assert len(server.seen.sizes) == 4


def test_a_reply_past_the_limit_is_refused(spark, server, address, conf):
    conf(SETTING + "maxMessageBytes", "2k")
    # The padding makes each row's reply a hundred bytes, and then a lone row's too many.
    for row_bytes in [100, 3000]:

        def pad(reply, row_bytes=row_bytes):
            rows = len(reply.outputs["y"].int64_val)
            reply.outputs["padding"].tensor_content = bytes(rows * row_bytes)

        server.switches.tamper = pad
        scored = tfscore.load(address).predict(numbers(spark, 200, 1))
        if row_bytes == 100:
            assert column(scored) == list(range(0, 600, 3))
    with job_fails("bytes of the reply", "2048", "raise spark.tfscore.serving.maxMessageBytes"):
        scored.collect()


def another_type(reply):
    y = reply.outputs["y"]
    y.dtype, values = 3, list(y.int64_val)
    y.ClearField("int64_val")
    y.int_val.extend(values)


def a_row_too_few(reply):
    reply.outputs["y"].tensor_shape.dim[0].size -= 1
    reply.outputs["y"].int64_val.pop()


@pytest.mark.parametrize(
    ("tamper", "words"),
    [
        (another_type, "as int32 [3], and the signature has it as int64 [?]"),
        (a_row_too_few, "A call of 3 rows gave it the shape [2]"),
        (lambda reply: reply.outputs["y"].tensor_shape.dim.add(size=1), "against the rank"),
        (lambda reply: reply.outputs["y"].int64_val.append(1), "has a bad output 'y'"),
        (lambda reply: reply.outputs.clear(), "lacks the output 'y'"),
        (lambda reply: setattr(reply.model_spec.version, "value", 9), "came from version 9"),
    ],
    ids=["type", "rows", "rank", "values", "key", "version"],
)
def test_a_wrong_reply_is_refused(server, address, tamper, words):
    server.switches.tamper = tamper
    with refused(words):
        tfscore.load(address).predict_instances([1, 2, 3], on_error="keep")
