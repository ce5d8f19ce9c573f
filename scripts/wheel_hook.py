"""Puts the jars in the wheel, and tags it for the platforms that they hold a library for."""

import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class JarsHook(BuildHookInterface):
    """`make dist` hands over its jars and their platforms; `pip install` builds for the host."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self._scratch = tempfile.TemporaryDirectory()
        jars = os.environ.get("TFSCORE_WHEEL_JARS")
        if jars is None:
            jars = self._scratch.name
            subprocess.run(["make", "host-jars", f"JARS={jars}"], cwd=self.root, check=True)
        for jar in Path(jars).glob("*.jar"):
            build_data["force_include"][str(jar)] = f"tfscore/jars/{jar.name}"
        platforms = os.environ.get("TFSCORE_WHEEL_PLATFORMS", f"linux_{platform.machine()}")
        build_data["tag"] = f"py3-none-{platforms}"
        build_data["pure_python"] = False
