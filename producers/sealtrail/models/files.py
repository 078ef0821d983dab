"""Finds a model's files, in a folder or on the Hugging Face hub."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sealtrail.errors import ConfigError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the hub's client reads it when it is imported

log = logging.getLogger("sealtrail.models")


class ModelFiles(NamedTuple):
    model: str  # a name on the hub, or a folder
    setting: str  # where the user chose it
    needed: str  # which files a folder must have

    def path(self, *names: str) -> Path:
        """The first of these files that the model has."""
        if not is_folder(self.model):
            return self._from_hub(names)
        folder = Path(self.model).expanduser()
        for name in names:
            if (folder / name).is_file():
                return folder / name
        raise ConfigError(
            f"There is no {folder / names[0]}.",
            fix=f"Set {self.setting} to a model's name on the Hugging Face hub, or to a folder with "
            f"{self.needed}.",
        )

    def json(self, name: str) -> dict[str, Any]:
        return msgspec.json.decode(self.path(name).read_text("utf-8-sig"), type=dict[str, Any])

    def _from_hub(self, names: tuple[str, ...]) -> Path:
        """A file that was downloaded once is used without asking the hub."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import EntryNotFoundError

        try:
            for name in names:
                if isinstance(known := try_to_load_from_cache(self.model, name), str):
                    return Path(known)
            log.info("Downloading a file of %s from the Hugging Face hub (needed only once).", self.model)
            for name in names[:-1]:
                try:
                    return Path(hf_hub_download(self.model, name))
                except EntryNotFoundError:  # a mirror may refuse a missing file in another way than the hub
                    continue
            return Path(hf_hub_download(self.model, names[-1]))
        except Exception as error:  # the hub's errors and its HTTP client's share no base class
            raise ConfigError(
                f"{self.model!r} is not a folder, and the Hugging Face hub did not give its "
                f"{' or '.join(names)} ({type(error).__name__}).",
                fix=f"Check {self.setting} and the network, or download the model elsewhere and name its "
                "folder.",
            ) from None


def is_folder(model: str) -> bool:
    folder = Path(model).expanduser()
    return folder.is_dir() or folder.is_absolute() or model.startswith(".")
