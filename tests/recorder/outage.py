"""A broker's address that refuses connections until it is told to pass them on."""

import select
import socket
import threading
from contextlib import suppress

from msgspec.structs import replace


class Outage:
    def __init__(self, settings):
        host, port = settings.kafka.bootstrap_servers.split(",")[0].rsplit(":", 1)
        self._broker = (host, int(port))
        self._held = socket.socket()
        self._held.bind(("127.0.0.1", 0))
        self._settings = settings
        self.address = f"127.0.0.1:{self._held.getsockname()[1]}"

    def settings(self, client=None, timeout_seconds=15, **recorder):
        kafka = replace(
            self._settings.kafka,
            bootstrap_servers=self.address,
            timeout_seconds=timeout_seconds,
            client=client or {},
        )
        return replace(self._settings, kafka=kafka, recorder=replace(self._settings.recorder, **recorder))

    def end(self):
        self._held.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._held.shutdown(socket.SHUT_RDWR)
        self._held.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._held.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(self._broker) as broker:
            other = {client: broker, broker: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
