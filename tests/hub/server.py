"""As much of the Hugging Face Hub as its client needs to download, on this machine."""

import contextlib
import functools
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tfscore import _cache

API = re.compile(r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/]+)")
FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # By repository and revision: the commit, and the content of each file.
        self.repositories = {}
        self.downloaded = []
        # If there is one, every repository needs it.
        self.token = None

    def push(self, name, folder, branch="main"):
        """Makes the files of `folder` the branch's new commit, and returns that."""
        files = {inside: file.read_bytes() for inside, file in _cache.files(folder).items()}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.repositories.setdefault(name, {}).update(
            dict.fromkeys([branch, commit], (commit, files))
        )
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        token = self.server.token
        is_let_in = token is None or self.headers["Authorization"] == f"Bearer {token}"
        if path == "/api/whoami-v2":
            user = {"name": "user", "auth": {"accessToken": {"displayName": "t", "role": "read"}}}
            return self.answer(json.dumps(user).encode(), status=200 if is_let_in else 401)
        name, kind, revision, *file = map(unquote, (API.match(path) or FILE.match(path)).groups())
        if name not in self.server.repositories or not is_let_in:
            return self.refuse("GatedRepo" if name.endswith("/gated") else "RepoNotFound")
        if revision not in self.server.repositories[name]:
            return self.refuse("RevisionNotFound")
        commit, files = self.server.repositories[name][revision]
        if kind == "revision":
            siblings = [{"rfilename": each} for each in files]
            return self.answer(
                json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
            )
        if kind == "tree":
            entries = [
                {"type": "file", "path": each, "size": len(data), "oid": digest(data)}
                for each, data in files.items()
            ]
            return self.answer(json.dumps(entries).encode())
        if file[0] not in files:
            return self.refuse("EntryNotFound")
        if self.command == "GET":
            self.server.downloaded.append(file[0])
        data = files[file[0]]
        return self.answer(data, {"X-Repo-Commit": commit, "ETag": f'"{digest(data)}"'})

    do_HEAD = do_GET

    def refuse(self, code):
        self.answer(b"", {"X-Error-Code": code}, 403 if code == "GatedRepo" else 404)

    def answer(self, body, headers=(), status=200):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_arguments):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


@contextlib.contextmanager
def serve(cache, monkeypatch):
    """A running hub, which the client uses in this process and in its children."""
    from huggingface_hub import HfApi, constants

    with Hub() as hub:
        # In this process, the client has read its variables already.
        monkeypatch.setattr("huggingface_hub.HfApi", functools.partial(HfApi, endpoint=hub.url))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(cache))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
