"""Find models and adapters, and pin what exactly they are, before anything loads."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from huggingface_hub import errors, hf_hub_download

from cluster.folder import Folder, without_secrets
from jobs.adapters import CONFIG, RECORD, WEIGHTS, AdapterRecord
from jobs.config import DEFAULT_MODEL, DEFAULT_REVISION
from jobs.probes import Owner, ProbeFile, read_probe
from solver.blocking import run_blocking
from solver.errors import UserError, first_line
from solver.specs import Adapter, Checkpoint, ModelSpec, Quantization, Runtime

if TYPE_CHECKING:
    from solver.endpoint import Served

log = logging.getLogger("dualtrack")

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt")


class Sources:
    """Remembers what it has looked up, so a sweep asks the Hub and reads each file once."""

    def __init__(self, runtime: Runtime) -> None:
        self.adapters: dict[str, Adapter] = {}
        self._runtime = runtime
        self._found: dict[str, Checkpoint] = {}
        self._servers: dict[Checkpoint, Served] = {}
        self._records: dict[str, AdapterRecord] = {}
        self._probes: dict[str, ProbeFile] = {}
        self._digests: dict[Checkpoint | str, str] = {}

    def checkpoint(
        self, given: str, quantization: Quantization = "none", url: str | None = None
    ) -> Checkpoint:
        """`given` is a folder, a Hub id, or a Hub id with `@revision`."""
        if given not in self._found:
            if folder := _local_folder(given, "model"):
                name, revision = str(folder), None
                config = _existing(folder / "config.json", "model")
            else:
                pin = f"@{DEFAULT_REVISION}" if given == DEFAULT_MODEL else ""
                config = _download(given + pin, "config.json", "model")
                name, revision = given.partition("@")[0], config.parent.name
            try:
                encoder_decoder = bool(json.loads(config.read_bytes()).get("is_encoder_decoder"))
            except (ValueError, AttributeError):
                raise UserError(f"model {given} has a malformed config.json") from None
            self._found[given] = Checkpoint(name, revision, encoder_decoder=encoder_decoder)
        if url:
            return self._as_served(replace(self._found[given], endpoint=url))
        return replace(self._found[given], quantization=quantization)

    def adapter(self, given: str, model: str) -> str:
        """Read an adapter from a folder, a URI or the Hub, and return its key in `adapters`."""
        location = without_secrets(given)
        if "://" not in given:
            location = str(_local_folder(given, "adapter") or given)
        if location not in self.adapters:
            config, weights = (_adapter_file(given, name) for name in (CONFIG, WEIGHTS))
            base = self.record(given).base_model or model
            # Shapes are checked by the replicas. Names prove less, since mirrors rename a model.
            if Path(model).name.partition("@")[0].casefold() not in base.casefold():
                log.warning("Adapter %s was trained on %s, not on %s", location, base, model)
            self.adapters[location] = Adapter(location, config.decode(), weights)
        return location

    def record(self, given: str) -> AdapterRecord:
        """What an adapter says about its training."""
        if given not in self._records:
            self._records[given] = _read_record(given)
        return self._records[given]

    def probe(self, given: str) -> ProbeFile:
        if given not in self._probes:
            self._probes[given] = read_probe(given)
        return self._probes[given]

    def owner(self, spec: ModelSpec) -> Owner:
        checkpoint = spec.checkpoint
        return Owner(
            model=checkpoint.name + (f"@{checkpoint.revision}" if checkpoint.revision else ""),
            model_digest=self.weights_digest(checkpoint),
            quantization=checkpoint.quantization,
            adapter_digest=spec.adapter and self.adapter_digest(spec.adapter),
        )

    def weights_digest(self, checkpoint: Checkpoint) -> str:
        if checkpoint not in self._digests:
            digest = checkpoint.revision or _folder_digest(Path(checkpoint.name))
            if checkpoint.endpoint:
                digest += f" on {self._servers[replace(checkpoint, served=None)].identity}"
            self._digests[checkpoint] = digest
        return self._digests[checkpoint]

    def adapter_digest(self, location: str) -> str:
        if location not in self._digests:
            adapter = self.adapters[location]
            digest = hashlib.sha256(adapter.config.encode())
            digest.update(adapter.weights)
            self._digests[location] = digest.hexdigest()
        return self._digests[location]

    def _as_served(self, checkpoint: Checkpoint) -> Checkpoint:
        """Ask the endpoint which model it runs, so that results carry that name and no other."""
        from solver.endpoint import Endpoint

        if checkpoint not in self._servers:
            self._servers[checkpoint] = run_blocking(Endpoint(checkpoint, self._runtime).describe())
        served = self._servers[checkpoint]
        for other, its in self._servers.items():
            if its == served and other.name != checkpoint.name:
                raise UserError(
                    f"{served.url} serves only {served.name}, which cannot be both {other.name} "
                    f"and {checkpoint.name}"
                )
        return replace(checkpoint, served=served.name)


class _Missing(UserError):
    """A file is not there."""


def _read_record(given: str) -> AdapterRecord:
    name, content = CONFIG, _adapter_file(given, CONFIG)
    try:
        base = json.loads(content.decode()).get("base_model_name_or_path")
        record = AdapterRecord(base_model=base)
        with suppress(_Missing):
            name, content = RECORD, _adapter_file(given, RECORD)
        return AdapterRecord.model_validate_json(content) if name == RECORD else record
    except UserError:
        raise
    except (ValueError, AttributeError):
        raise UserError(f"adapter {without_secrets(given)} has a malformed {name}") from None


def _adapter_file(given: str, name: str) -> bytes:
    if "://" not in given:
        folder = _local_folder(given, "adapter")
        file = _existing(folder / name, "adapter") if folder else _download(given, name, "adapter")
        return file.read_bytes()
    if (content := Folder(given).read(name)) is None:
        raise _Missing(f"adapter {without_secrets(given)} has no {name}")
    return content


def _local_folder(given: str, kind: str) -> Path | None:
    path = Path(given).expanduser()
    if path.is_dir():
        return path.resolve()
    if given.startswith(("/", ".", "~")) or given.count("/") > 1 or path.exists():
        raise UserError(f"{kind} {given} is not a folder{_upload_hint()}")
    return None


def _existing(file: Path, kind: str) -> Path:
    if not file.is_file():
        raise _Missing(f"{kind} {file.parent} has no {file.name}{_upload_hint()}")
    return file


def _upload_hint() -> str:
    if not is_ray_job():
        return ""
    return "; ray job submit does not upload ignored files, so use a mount or the Hub"


def is_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _download(given: str, file: str, kind: str) -> Path:
    name, _, revision = given.partition("@")
    try:
        return Path(hf_hub_download(name, file, revision=revision or None))
    except errors.GatedRepoError:
        raise UserError(f"{kind} {name} is gated; accept its licence and set HF_TOKEN") from None
    except errors.RepositoryNotFoundError:
        cause = "the Hub does not show it (a private one needs HF_TOKEN)"
    except errors.LocalEntryNotFoundError:
        cause = "it is not in the local cache, and the Hub did not provide it"
    except (OSError, ValueError) as error:
        cause = first_line(error)
    raise _Missing(
        f"unknown {kind} {given!r}: there is no such folder, and {cause}{_upload_hint()}"
    )


def _folder_digest(folder: Path) -> str:
    digests = {}
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
