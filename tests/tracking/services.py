"""Stand-ins on loopback for the hosted services, each with as much of its API as its real client asks for."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYS = {"AXIOM_TOKEN": "xaat-made-up-token", "WANDB_API_KEY": "a1b2" * 10, "SWANLAB_API_KEY": "madeUpSwanlabKey12345"}


class Service(ThreadingHTTPServer):
    """`fault` is None, a status to answer with, or "hang". A status comes with an error that quotes the key."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = None
        self.requests = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that are killed hang up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        key, fault = self.headers.get("Authorization"), self.server.fault
        self.server.requests.append((self.path, key))
        if fault == "hang":
            self.server.closing.wait()
            return
        status, answer = (fault, {"message": f"no good: {key}"}) if fault else self.server.answer(self.path, body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


class Axiom(Service):
    def __init__(self):
        self.events = []
        super().__init__()

    def answer(self, path, body):
        events = [json.loads(line, parse_constant=int) for line in body.splitlines()]  # `int` refuses NaN
        self.events += events
        counts = {"ingested": len(events), "failed": 0, "processedBytes": len(body), "blocksCreated": 0, "walLength": 0}
        return 200, counts | {"failures": []}

    def named(self, event):
        return [fields for fields in self.events if fields["event"] == event]


class Wandb(Service):
    def __init__(self):
        self.runs, self.history = {}, []
        super().__init__()

    def answer(self, path, body):
        if path == "/upload":
            return 200, {}
        request = json.loads(body or "{}")
        if path.endswith("/file_stream"):
            self.history += map(json.loads, request.get("files", {}).get("wandb-history.jsonl", {}).get("content", []))
            return 200, {}
        query, given = request.get("query", ""), request.get("variables") or {}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in given["files"]]
            return 200, {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}}
        if "upsertBucket" in query:
            project = {"id": "1", "name": given.get("project"), "entity": {"id": "1", "name": "team"}}
            run = {"id": "1", "name": given.get("name"), "displayName": given.get("displayName"), "project": project}
            bucket = self.runs.setdefault(run["name"], run) if run["name"] else run
            return 200, {"data": {"upsertBucket": {"bucket": bucket, "inserted": True}}}
        return 200, {"data": {"viewer": {"id": "1", "entity": "team", "username": "me", "flags": "{}"}}}


class Swanlab(Service):
    def __init__(self):
        self.runs, self.scalars = [], []
        super().__init__()

    def answer(self, path, body):
        request = json.loads(body or "{}")
        if path.endswith("/login/api_key"):
            return 200, {"sid": "1", "expiredAt": "2999-01-01T00:00:00.000Z", "userInfo": {"username": "me"}}
        if path.endswith("/experiment"):
            is_new = request["cuid"] not in self.runs
            self.runs.append(request["cuid"])
            return 201 if is_new else 200, request
        if path.endswith("/house/metrics") and request["type"] == "scalar":
            self.scalars += request["metrics"]
        project = {"cuid": "1", "name": "p", "path": "/me/p", "version": 1, "group": {"username": "me"}}
        return 200, project | {"_count": {"experiments": 0}}
