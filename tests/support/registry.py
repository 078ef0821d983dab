"""A Schema Registry on loopback: the part of the published REST API that producers and sealtrail use."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from sealtrail.events.codec import decode
from sealtrail.events.schema import schema_of


def definition(kind="tool_call"):
    return json.loads(schema_of(kind).source)


def rewritten(part):
    """Without docs and our own attribute, and with strings as Java's code generator marks them."""
    if isinstance(part, list):
        return list(map(rewritten, part))
    if isinstance(part, dict):
        kept = {name: value for name, value in part.items() if name not in ("doc", "content")}
        return kept | {name: rewritten(kept[name]) for name in ("type", "items", "fields") if name in kept}
    return {"type": "string", "avro.java.string": "String"} if part == "string" else part


class LoopbackRegistry(ThreadingHTTPServer):
    """`refuse` takes a path, and returns a status to answer with, or None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.texts = []
        self.subjects = {}
        self.asked = []
        self.authorization = None
        self.refuse = lambda path: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, schema, subject="sealtrail.events.ToolCall"):
        if (text := json.dumps(schema)) not in self.texts:
            self.texts.append(text)
        number = self.texts.index(text) + 1
        if number not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(number)
        return number

    def serializer(self, schema=None):
        """Confluent's own, as a function from one of our values, and further fields, to theirs."""
        serialize = AvroSerializer(
            SchemaRegistryClient({"url": self.url}),
            json.dumps(schema or rewritten(definition())),
            conf={"subject.name.strategy": record_subject_name_strategy},
        )
        context = SerializationContext("events", MessageField.VALUE)
        names = [field["name"] for field in (schema or definition())["fields"]]

        def convert(value, **more):
            event = decode(value) | more
            return serialize({name: event[name] for name in names if name in event}, context)

        return convert

    def answer(self, parts, body):
        match parts:
            case ["subjects", subject, "versions"] if body:
                return 200, {"id": self.register(json.loads(json.loads(body)["schema"]), subject)}
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.texts):
                return 200, {"schema": self.texts[int(number) - 1]}
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects"]:
                return 200, list(self.subjects)
            case ["subjects", subject, "versions"]:
                return 200, list(range(1, len(self.subjects[subject]) + 1))
            case ["subjects", subject, "versions", version]:
                number = self.subjects[subject][int(version) - 1]
                place = {"subject": subject, "version": int(version), "id": number}
                return 200, {**place, "schema": self.texts[number - 1]}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.asked.append(path := urlsplit(self.path).path)
        self.server.authorization = self.headers["Authorization"]
        status = self.server.refuse(path)
        self._send(*((status, {"error_code": status}) if status else self._answer(b"")))

    def do_POST(self):
        self._send(*self._answer(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, body):
        return self.server.answer(list(map(unquote, urlsplit(self.path).path.split("/")[1:])), body)

    def _send(self, status, answer):
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
