"""A training's folder: one checkpoint while it runs, the adapter when it is done."""

import io
import json
import zipfile
from typing import Any

from cluster.folder import Folder
from jobs.adapters import CONFIG, RECORD, WEIGHTS, AdapterRecord
from jobs.evaluation import check_out
from solver.errors import UserError

CHECKPOINT = "checkpoint.zip"
_INPUTS = "inputs.json"


class AdapterFolder:
    def __init__(self, location: str, overwrite: bool) -> None:
        check_out(location)
        self.folder = Folder(location)
        self._overwrite = overwrite

    def check_free(self) -> None:
        names, location = set(self.folder.names("")), self.folder.location
        if "config.json" in names:  # transformers would apply the adapter on every load
            raise UserError(f"{location} holds a model; give the adapter a folder of its own")
        if names & {CONFIG, WEIGHTS, "adapter_model.bin"} and not self._overwrite:
            raise UserError(
                f"{location} already holds an adapter; choose another --out, or pass --overwrite"
            )

    def checkpoint(self, inputs: dict[str, Any]) -> bytes | None:
        """The checkpoint to go on from. That of another training is refused."""
        if (content := self.folder.read(CHECKPOINT)) is None:
            return None
        try:
            stored = json.loads(zipfile.ZipFile(io.BytesIO(content)).read(_INPUTS))
            changes = [
                f"{key} was {stored.get(key)}, now {value}"
                for key, value in inputs.items()
                if stored.get(key) != value
            ]
        except (zipfile.BadZipFile, KeyError, ValueError):
            changes = [f"{CHECKPOINT} is damaged"]
        if changes and not self._overwrite:
            raise UserError(
                f"{self.folder.location} holds a training that cannot be resumed: "
                f"{'; '.join(changes)}. Choose another --out, or pass --overwrite to start again"
            )
        return None if changes else content

    def save_checkpoint(self, archive: bytes, inputs: dict[str, Any]) -> None:
        content = io.BytesIO(archive)
        with zipfile.ZipFile(content, "a") as appended:
            appended.writestr(_INPUTS, json.dumps(inputs))
        self.folder.write(CHECKPOINT, content.getvalue())

    def save_adapter(self, config: bytes, weights: bytes, record: AdapterRecord) -> None:
        """Nothing loads an adapter without its config, so old and new files never mix."""
        self.folder.delete(CONFIG)
        self.folder.write(WEIGHTS, weights)
        self.folder.write(RECORD, record.model_dump_json(indent=2).encode())
        self.folder.write(CONFIG, config)
        self.folder.delete(CHECKPOINT)
