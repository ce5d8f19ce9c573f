"""The copy of ONNX Runtime in the jar."""

import re
import zipfile

import pytest

from tests.support import commands
from tfscore import _jars

# To reach a network, a library must import one of these, or load another library that does.
NETWORK_CALLS = {"socket", "connect", "getaddrinfo", "gethostbyname", "sendto", "sendmsg"}
SYSTEM_LIBRARY = r"(ld-linux.*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+))\.so\.\d"


@pytest.fixture(params=["checkout", pytest.param("dist", marks=pytest.mark.release)])
def jar(request):
    if request.param == "checkout":
        return zipfile.ZipFile(_jars.jar_for_home(_jars.spark_home()))
    (path,) = request.getfixturevalue("wheel").parent.glob("tfscore-spark4_*.jar")
    return zipfile.ZipFile(path)


@pytest.fixture
def libraries(jar, tmp_path):
    """The one beside each libtfscore.so."""
    ours = [name for name in jar.namelist() if name.endswith("/libtfscore.so")]
    assert ours
    return [jar.extract(name.replace(".so", "_ort.so"), tmp_path) for name in ours]


def test_it_can_send_no_telemetry(libraries):
    for library in libraries:
        listing = commands.run("readelf", "--wide", "--dynamic", "--dyn-syms", library).stdout
        imports = set(re.findall(r" UND (\w+)", listing))
        assert "malloc" in imports
        assert not imports & NETWORK_CALLS
        needed = re.findall(r"\(NEEDED\).*\[(.+)\]", listing)
        assert "libc.so.6" in needed
        assert [name for name in needed if not re.fullmatch(SYSTEM_LIBRARY, name)] == []


def test_it_does_not_answer_to_the_name_that_other_programs_ask_for(libraries):
    for library in libraries:
        listing = commands.run("readelf", "--wide", "--dynamic", library).stdout
        assert re.findall(r"\(SONAME\).*\[(.+)\]", listing) == ["libtfscore_ort.so.1"]


def test_its_licence_and_notices_travel_with_it(jar):
    folder = "META-INF/licenses/onnxruntime"
    assert b"Copyright (c) Microsoft Corporation" in jar.read(f"{folder}/LICENSE")
    assert b"THIRD PARTY SOFTWARE NOTICES" in jar.read(f"{folder}/ThirdPartyNotices.txt")
