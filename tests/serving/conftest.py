"""Servers for the tests of served models."""

import shutil

import pytest

from tests.support.serving import RealServers, StandIn

REAL = ["real"] if shutil.which("tensorflow_model_server") else []


@pytest.fixture(scope="package")
def stand_in(spark):
    server = StandIn()
    yield server
    server.stop()


@pytest.fixture
def server(stand_in):
    """The stand-in, with its switches off."""
    stand_in.reset()
    return stand_in


@pytest.fixture(params=["stand-in", *REAL])
def any_server(request, server, tmp_path):
    """The stand-in, and `tensorflow_model_server` if it is on PATH."""
    if request.param == "stand-in":
        yield server
        return
    real = RealServers(tmp_path)
    yield real
    real.stop()


@pytest.fixture
def address(request, server, lookup):
    """`3 * x`, under a name of its own, so that no test starts with what another has learnt."""
    name = "".join(filter(str.isalnum, request.node.name))
    return server.serve(name, lookup)
