"""MinIO, the local S3 server."""

import http.client
from contextlib import closing
from pathlib import Path

from sealtrail.stack import programs
from sealtrail.stack.server import Server, environment_without
from sealtrail.stack.state import LOOPBACK, State


class Store(Server):
    def __init__(self, stack_folder: Path, state: State) -> None:
        super().__init__(stack_folder / "minio")
        self._state = state

    def launch(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        address = f"{LOOPBACK}:{self._state.store_port}"
        self._spawn(
            [str(programs.minio()), "server", "--quiet", "--certs-dir=certs", "data", f"--address={address}"],
            {
                **environment_without("MINIO_"),
                "HOME": str(self.folder),  # or it makes ~/.minio
                "MINIO_ROOT_USER": self._state.access_key,
                "MINIO_ROOT_PASSWORD": self._state.secret_key,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
                "MINIO_CALLHOME_ENABLE": "off",
                "MINIO_CI_CD": "on",  # keeps its buffer pools small
                **self._state.store_variables,
            },
        )

    def is_ready(self) -> bool:
        try:
            with closing(http.client.HTTPConnection(LOOPBACK, self._state.store_port, timeout=2)) as link:
                link.request("GET", "/minio/health/cluster")
                return link.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False
