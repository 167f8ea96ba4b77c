"""Plain HTTP, for what no well-behaved client sends."""

import contextlib
import json
import socket
from typing import Any, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

TOKEN = "0123456789abcdef-secret"
WITH_TOKEN = {"Authorization": f"Bearer {TOKEN}"}
EMBED = "/v2/models/embed/infer"
BLANK = b"P5 48 48 255 " + bytes([128]) * 48 * 48
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}


class Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes

    def json(self):
        return json.loads(self.body)

    def outputs(self):
        assert self.status == 200, self.body
        return {each["name"]: each["data"] for each in self.json()["outputs"]}


def fetch(server, path, body=None, headers=()):
    """With a `body` it posts."""
    if isinstance(body, dict):
        body = json.dumps(body)
    with contextlib.closing(server.connection()) as connection:
        connection.request("GET" if body is None else "POST", path, body, dict(headers))
        reply = connection.getresponse()
        return Answer(reply.status, reply.headers, reply.read())


def exchange(server, sent):
    """Whatever comes back until the server closes the connection."""
    with socket.create_connection((server.host, server.port), timeout=60) as line:
        line.sendall(sent)
        return b"".join(iter(lambda: line.recv(65536), b""))


def form(*fields):
    """Each field is a name, and a file's bytes or a text."""
    parts = []
    for name, content in fields:
        file = '; filename="a.jpg"' if isinstance(content, bytes) else ""
        header = f'--cut\r\nContent-Disposition: form-data; name="{name}"{file}\r\n\r\n'
        parts.append(header.encode() + (content if file else content.encode()) + b"\r\n")
    return b"".join(parts) + b"--cut--\r\n"


def metrics(server, headers=()):
    """Each sample by its name and its labels' values."""
    families = text_string_to_metric_families(fetch(server, "/metrics", headers=headers).body.decode())
    samples = [sample for family in families for sample in family.samples]
    return {(each.name.removeprefix("tffair_server_"), *each.labels.values()): each.value for each in samples}
