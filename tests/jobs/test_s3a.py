"""Model, input and output on S3A, against an S3 server that the test starts on this machine."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT, commands, jobs, packages

pytestmark = pytest.mark.all

KEY, SECRET, REGION, BUCKET = "dummy-key", "dummy-secret", "us-east-1", "scores"
PROTOCOLS = "org.apache.spark.internal.io"
# No client may look for credentials or a region anywhere else.
AWS = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="module")
def endpoint():
    port = commands.free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    with commands.background(*command, env=AWS, stderr=subprocess.DEVNULL) as server:
        commands.wait_for_port(server, port)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def s3(endpoint, lookup, tmp_path_factory):
    """A client of a bucket that holds `model/` and `in/`."""
    import boto3
    from botocore.config import Config

    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        region_name=REGION,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=Config(proxies={}, defaults_mode="legacy"),
    )
    client.create_bucket(Bucket=BUCKET)
    shards = jobs.write_shards(tmp_path_factory.mktemp("in"), 4, 50, bad={7})
    for prefix, folder in [("model", lookup), ("in", shards)]:
        for name, content in jobs.contents(folder).items():
            client.put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=content)
    return client


@pytest.fixture(scope="module")
def score(endpoint):
    packages.jars("s3aJars")
    s3a = {
        "endpoint": endpoint,
        "endpoint.region": REGION,
        "path.style.access": "true",
        "connection.ssl.enabled": "false",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": KEY,
        "secret.key": SECRET,
    }
    settings = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    settings["spark.sql.sources.commitProtocolClass"] = f"{PROTOCOLS}.HadoopMapReduceCommitProtocol"
    settings["spark.driver.extraClassPath"] = ROOT / "build" / "s3a" / "*"

    def run(output, *flags):
        done = commands.cli(
            *(
                "predict",
                "--model",
                f"s3a://{BUCKET}/model",
                "--input",
                f"s3a://{BUCKET}/in/shard-*",
            ),
            *("--output", f"s3a://{BUCKET}/{output}", "--keep", "id", "--output-format", "text"),
            *("--on-error", "skip", "--json", "--verbose", *commands.conf_flags(settings), *flags),
            env=AWS,
        )
        assert SECRET not in done.stderr
        return json.loads(done.stdout)

    return run


def check(s3, output, count):
    listed = s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{output}/")["Contents"]
    keys = [each["Key"] for each in listed if "_tfscore_resume" not in each["Key"]]
    parts = [f"{output}/part-0000{i}" for i in range(count)]
    markers = [f"{output}/_SUCCESS", f"{output}/_errors/part-00000.errors.json"]
    assert [key for key in keys if not key.endswith("/")] == markers + parts
    text = b"".join(s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in parts)
    assert text.decode().splitlines() == jobs.lines(i for i in range(200) if i != 7)


def test_an_output_is_written_and_then_replaced(s3, score):
    score("out", "--shards", 4)
    check(s3, "out", 4)
    score("out", "--shards", 1, "--mode", "overwrite")
    check(s3, "out", 1)


def test_the_magic_committer_keeps_our_names(s3, score):
    magic = {
        "spark.sql.sources.commitProtocolClass": f"{PROTOCOLS}.cloud.PathOutputCommitProtocol",
        "spark.hadoop.fs.s3a.committer.name": "magic",
    }
    score("magic", "--shards", 4, *commands.conf_flags(magic))
    check(s3, "magic", 4)


def test_a_job_resumes(s3, score):
    score("resumed", "--shards", 4, "--mode", "resume")
    for name in ["_SUCCESS", "part-00000"]:
        s3.delete_object(Bucket=BUCKET, Key=f"resumed/{name}")
    assert score("resumed", "--shards", 4, "--mode", "resume")["resumed_parts"] == 3
    check(s3, "resumed", 4)
