"""Addresses, options, TLS and tokens."""

import datetime
import http.server
import ipaddress
import threading

import grpc
import pytest
import tensorflow as tf
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import tfscore
from tests.support import advice, commands, jobs
from tests.support.models import export
from tests.support.scoring import column, frame, refused
from tests.support.serving import StandIn

SETTING = "spark.tfscore.serving."
TOKEN = "correct-horse-battery"


def certificate(host):
    """A key and a certificate for an IP address that is signed with it, as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    signed, pem = (
        builder.add_extension(hosts, False).sign(key, hashes.SHA256()),
        serialization.Encoding.PEM,
    )
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(pem, *plain), signed.public_bytes(pem)


@pytest.fixture
def secure(spark, lookup, tmp_path):
    """Starts a server with a certificate for a host; gives it, its model, and the certificate."""
    servers = []

    def start(host="127.0.0.1", make=certificate):
        key, signed = make(host)
        (tmp_path / "ca.pem").write_bytes(key + signed)
        servers.append(StandIn(grpc.ssl_server_credentials([(key, signed)])))
        return servers[-1], servers[-1].serve("secure", lookup), str(tmp_path / "ca.pem")

    yield start
    for server in servers:
        server.stop()


def test_tls_is_verified_against_the_ca_file(spark, secure, conf):
    _, address, ca_file = secure()
    with refused("cannot be verified", "spark.tfscore.serving.caFile"):
        tfscore.load(address)
    conf(SETTING + "caFile", ca_file)
    model = tfscore.load(address)
    assert column(model.predict(frame(spark, "x long", [1, 2]))) == [3, 6]
    assert "PRIVATE" not in str(model._backend.description)


def test_an_issuers_certificate_is_told_how_to_make_it_again(spark, secure, conf, tmp_path):
    def serve(command):
        def make(host):
            key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
            names = f"-subj /CN=test -addext subjectAltName=IP:{host}"
            signed = advice.shell(f"{command} {key} {names}", cwd=tmp_path).stdout
            return (tmp_path / "key.pem").read_bytes(), signed.encode()

        _, address, ca_file = secure(make=make)
        conf(SETTING + "caFile", ca_file)
        return address

    with refused("an issuer's certificate") as caught:
        tfscore.load(serve("openssl req -x509"))
    address = serve(f"{advice.command(caught, 'openssl')} {advice.command(caught, '-addext')}")
    assert column(tfscore.load(address).predict(frame(spark, "x long", [1, 2]))) == [3, 6]


def test_a_certificate_for_another_host_is_refused(secure, conf):
    _, address, ca_file = secure("127.0.0.2")
    conf(SETTING + "caFile", ca_file)
    with refused("cannot be verified", "not valid for name"):
        tfscore.load(address)


def test_a_new_token_is_used_and_none_is_shown(spark, server, address, conf):
    server.switches.token = TOKEN
    with refused("refuses access", "no token", f"tokenHost to 127.0.0.1:{server.port}"):
        tfscore.load(address)
    conf(SETTING + "token", TOKEN)
    conf(SETTING + "tokenHost", "127.0.0.1")
    model, df = tfscore.load(address), frame(spark, "x long", [1, 2])
    scored = model.predict(df)
    assert column(scored) == [3, 6]
    shown = [scored._jdf.queryExecution().toString(), model._backend.description, model.explain()]
    server.switches.token = "another"
    with refused("'Bearer ***' is not welcome") as error:
        model.predict_instances([1], on_error="keep")
    assert TOKEN not in str([*shown, error.value])
    conf(SETTING + "token", "another")
    assert column(model.predict(df)) == [3, 6]


def test_a_token_goes_only_to_its_server(spark, server, address, secure, conf):
    other, other_address, ca_file = secure()
    conf(SETTING + "caFile", ca_file)
    conf(SETTING + "token", TOKEN)
    with refused("Set spark.tfscore.serving.tokenHost"):
        tfscore.load(other_address)
    conf(SETTING + "tokenHost", address)
    with refused("tokenHost takes HOST or HOST:PORT"):
        tfscore.load(other_address)
    conf(SETTING + "tokenHost", f"127.0.0.1:{server.port}")
    for each in [address, other_address]:
        assert column(tfscore.load(each).predict(frame(spark, "x long", [1, 2]))) == [3, 6]
    assert (server.seen.credentials, other.seen.credentials) == ({f"Bearer {TOKEN}"}, {None})


@pytest.mark.all
def test_the_systems_roots_are_trusted_and_a_token_reaches_no_log_or_file(secure, tmp_path):
    server, address, ca_file = secure()
    server.switches.token, server.switches.failing = TOKEN, 0.2
    shards, written = jobs.write_shards(tmp_path / "in", bad=[7]), tmp_path / "written"
    (written / "events").mkdir(parents=True)
    settings = {
        SETTING + "token": TOKEN,
        SETTING + "tokenHost": "127.0.0.1",
        "spark.tfscore.logLevel": "trace",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": written / "events",
    }
    done = commands.cli(
        *("predict", "--model", address, "--input", shards, "--output", written / "out"),
        *("--mode", "resume", "--on-error", "skip", "--verbose", *commands.conf_flags(settings)),
        env={"SSL_CERT_FILE": ca_file},
    )
    stored = b"".join(jobs.contents(written).values()).decode(errors="replace")
    assert "Wrote 199 rows" in done.stdout
    assert SETTING + "token" in stored
    assert TOKEN not in done.stdout + done.stderr + stored


def test_a_rest_port_points_to_grpc(spark, conf):
    conf(SETTING + "retries", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as rest:
        threading.Thread(target=rest.serve_forever, args=[0.01]).start()
        try:
            with refused("an address for REST", "grpc://127.0.0.1:8500/churn"):
                tfscore.load(f"http://127.0.0.1:{rest.server_port}/v1/models/churn:predict")
            with refused("Cannot reach", "not that for REST"):
                tfscore.load(f"grpc://127.0.0.1:{rest.server_port}/churn")
        finally:
            rest.shutdown()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"version": 7}, "does not have version 7 of grpc://"),
        ({"version_label": "canary"}, "does not have the version labelled 'canary'"),
        ({"version": 1, "version_label": "a"}, "not both"),
        ({"signature": "serving_defualt"}, "Did you mean 'serving_default'?"),
        ({"precision": "int8"}, "leave out precision"),
    ],
    ids=["version", "label", "both", "signature", "precision"],
)
def test_a_wrong_option_is_refused_by_load(address, options, words):
    with refused(words):
        tfscore.load(address, **options)


def test_a_wrong_name_label_or_setting_is_refused(address, lookup, conf):
    with refused("does not have the model", "Check the model's name"):
        tfscore.load(f"{address}-not")
    with refused("version_label is for a served model"):
        tfscore.load(lookup, version_label="stable")
    conf(SETTING + "timeout", "soon")
    with refused("spark.tfscore.serving.timeout is 'soon'"):
        tfscore.load(address)


def test_a_ragged_output_is_refused_and_its_neighbour_is_not(server, tmp_path):
    def split(x):
        return {"words": tf.strings.split(x), "bytes": tf.strings.length(x)}

    path = export(tmp_path / "model", split, x=tf.TensorSpec([None], tf.string))
    model = tfscore.load(server.serve("ragged", path))
    with refused("'words' is sparse or ragged", "only dense tensors"):
        model.predict_instances(["a b"])
    assert model.predict_instances(["a b"], fetch={"n": "bytes"}) == [{"n": 3}]
