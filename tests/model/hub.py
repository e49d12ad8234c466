"""A stand-in for the Hugging Face hub on loopback, which the hub's real client talks to."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

_ROUTE = re.compile(r"/(?:api/models/)?([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)")


class Hub:
    def __init__(self):
        self.commits = {}
        """For each (repository, revision), its commit and its files."""

    def push(self, name, folder, *tags):
        files = {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.commits |= {(name, revision): (commit, files) for revision in ("main", commit, *tags)}
        return commit

    def answer(self, path):
        route = _ROUTE.fullmatch(path)
        if route is None or (route[1], unquote(route[3])) not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b"{}"
        commit, files = self.commits[route[1], unquote(route[3])]
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if route[2] == "revision":
            listed = [{"rfilename": name} for name in files]
            return 200, {}, json.dumps({"id": route[1], "sha": commit, "siblings": listed}).encode()
        if route[2] == "tree":
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": tags[name]} for name in files]
            return 200, {}, json.dumps(tree).encode()
        if route[4] not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b"{}"
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{tags[route[4]]}"'}, files[route[4]]


@contextlib.contextmanager
def serving(cache, monkeypatch):
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = hub.answer(urlsplit(self.path).path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        settings = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(cache)}
        for name, value in (settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
