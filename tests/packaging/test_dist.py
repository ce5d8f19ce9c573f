"""The contents of what `make dist` writes."""

import re
import struct
import zipfile
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.release

JAVA_OF_VARIANT = {"spark3.5_2.12": 8, "spark3.5_2.13": 8, "spark4_2.13": 17}
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


@pytest.fixture(params=JAVA_OF_VARIANT)
def variant(request):
    return request.param


@pytest.fixture
def jar(wheel, variant):
    (path,) = wheel.parent.glob(f"tfscore-{variant}-*.jar")
    return path


def test_the_wheel_holds_the_jar_as_published(wheel, jar):
    assert zipfile.ZipFile(wheel).read(f"tfscore/jars/{jar.name}") == jar.read_bytes()


def test_the_pom_names_the_jar(jar):
    pom = ElementTree.parse(jar.with_suffix(".pom"))
    assert f"{pom.findtext('{*}artifactId')}-{pom.findtext('{*}version')}.jar" == jar.name


def test_the_bytecode_suits_the_oldest_java_of_that_spark(jar, variant):
    archive = zipfile.ZipFile(jar)
    classes = [archive.read(name) for name in archive.namelist() if name.endswith(".class")]
    newest = max(struct.unpack_from(">H", each, 6)[0] for each in classes)
    assert newest - 44 <= JAVA_OF_VARIANT[variant]


def test_each_platform_of_the_wheel_has_a_library_for_glibc_2_28(wheel, jar):
    architectures = re.findall(r"manylinux_2_28_(\w+)", wheel.name)
    assert architectures
    for architecture in architectures:
        for name in "libtfscore.so", "libtfscore_ort.so":
            library = zipfile.ZipFile(jar).read(f"io/tfscore/native/linux-{architecture}/{name}")
            assert struct.unpack_from("<H", library, 18)[0] == ELF_MACHINES[architecture]
            assert max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", library))) <= 28


def test_the_wheel_is_typed_and_installs_nothing_else(wheel, venv):
    venv.install(wheel)
    installed = venv.run("pip", "freeze").stdout.splitlines()
    assert [line.split()[0] for line in installed] == ["tfscore"]
    assert "tfscore/py.typed" in zipfile.ZipFile(wheel).namelist()
    assert "pip install pyspark" in venv.run("tfscore", "doctor", status=2).stderr
