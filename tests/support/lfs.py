"""A Git clone whose large files are only pointers, as on a machine that had no Git LFS."""

import os

from tests.support import commands, packages


def clone_without_lfs(folder, pattern):
    """Gives the clone of `folder`, and the variables of a shell that has since got Git LFS."""
    plain = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": 1}
    env = {**plain, "PATH": os.pathsep.join([str(packages.git_lfs()), os.environ["PATH"]])}
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for step in [
        ("init",),
        ("lfs", "install", "--local"),
        ("lfs", "track", pattern),
        ("add", "."),
        (*author, "commit", "--message", "Add the model"),
    ]:
        commands.run("git", *step, cwd=folder, env=env)
    clone = folder.with_name("clone")
    commands.run("git", "clone", folder.as_uri(), clone, env=plain)
    return clone, env
