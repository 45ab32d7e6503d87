"""The models that one process holds: each checkpoint once, whatever roles and adapters use it."""

import gc
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
import transformers

from solver.chat import Chat, Seq2SeqChat
from solver.engine import memory, weights
from solver.engine.engine import Engine, compute
from solver.engine.memory import GB
from solver.errors import UserError, first_line
from solver.local import LocalModel, end_tokens
from solver.model import Model
from solver.specs import Adapter, Checkpoint, ModelSpec, Runtime

if TYPE_CHECKING:
    from solver.endpoint import Endpoint


class Host:
    def __init__(
        self,
        specs: Sequence[ModelSpec],
        adapters: Mapping[str, Adapter],
        runtime: Runtime,
        memory_share: float = 1,
        threads: int | None = None,
    ) -> None:
        """Size every checkpoint and try its adapters on, without loading any weights."""
        transformers.logging.disable_progress_bar()
        if threads:
            torch.set_num_threads(threads)
        self._specs = list(dict.fromkeys(specs))
        self._adapters = adapters
        self._runtime = runtime
        self._device = weights.pick_device(runtime.device)
        self._dtype = weights.pick_dtype(runtime.dtype, self._device)
        self._free_bytes = memory.free_bytes(self._device, memory_share)
        self._footprints = {
            checkpoint: weights.inspect(checkpoint, self._adapters_of(checkpoint), self._dtype)
            for checkpoint in dict.fromkeys(spec.checkpoint for spec in specs)
            if not checkpoint.endpoint
        }
        self._weights: dict[Checkpoint, weights.Weights] = {}
        self._engines: dict[Checkpoint, Engine] = {}
        self._endpoints: dict[Checkpoint, Endpoint] = {}
        self.models: dict[ModelSpec, Model] = {}

    @property
    def device(self) -> str:
        return self._device.type

    @property
    def dtype(self) -> str:
        return str(self._dtype).removeprefix("torch.")

    @property
    def generated(self) -> int:
        """Tokens since the last `load`."""
        counters = [engine.batcher.generated for engine in self._engines.values()]
        return sum(counters) + sum(endpoint.generated for endpoint in self._endpoints.values())

    @property
    def awaiting_server(self) -> bool:
        return any(endpoint.open_requests for endpoint in self._endpoints.values())

    @property
    def kv_tokens(self) -> int | None:
        """The smallest KV cache held here, if there is any."""
        return min((engine.batcher.capacity for engine in self._engines.values()), default=None)

    def needed_bytes(self, together: Sequence[Checkpoint]) -> int:
        footprints = self._local(together)
        asked = (self._runtime.kv_cache_gb or 0) * GB if footprints else 0
        least = sum(memory.MIN_KV_TOKENS * each.kv_bytes_per_token for each in footprints)
        return sum(each.weight_bytes for each in footprints) + int(asked or least)

    def check_memory(self, together: Sequence[Checkpoint]) -> None:
        if (needed := self.needed_bytes(together)) > self._free_bytes:
            raise UserError(
                f"{' and '.join(checkpoint.name for checkpoint in together)}: "
                f"{needed / GB:.1f} GB of {self.device} memory needed in {self.dtype}, "
                f"{self._free_bytes / GB:.1f} GB free; "
                "try --quantization nf4, a smaller model or fewer replicas"
            )

    async def load(self, mine: Sequence[Checkpoint], together: Sequence[Checkpoint]) -> None:
        """Hold exactly `mine`. `together` adds what a partner holds on the same device."""
        self.models, self._engines, self._endpoints = {}, {}, {}
        if self._weights:
            self._weights = {key: held for key, held in self._weights.items() if key in mine}
            gc.collect()
            torch.cuda.empty_cache()  # a partner on this GPU may need the room
        for checkpoint in mine:
            chat = await compute(partial(load_chat, checkpoint))
            specs = [spec for spec in self._specs if spec.checkpoint == checkpoint]
            if checkpoint.endpoint:
                await self._connect(checkpoint, chat, specs)
            else:
                await self._load_weights(checkpoint, chat, specs, together)

    async def _connect(self, checkpoint: Checkpoint, chat: Chat, specs: list[ModelSpec]) -> None:
        from solver.endpoint import Endpoint

        endpoint = self._endpoints[checkpoint] = Endpoint(checkpoint, self._runtime)
        for spec in specs:
            self.models[spec] = await endpoint.model(chat, spec.adapter)

    async def _load_weights(
        self,
        checkpoint: Checkpoint,
        chat: Chat,
        specs: list[ModelSpec],
        together: Sequence[Checkpoint],
    ) -> None:
        if checkpoint not in self._weights:
            adapters, fast = self._adapters_of(checkpoint), self._runtime.engine == "fast"
            self._weights[checkpoint] = await compute(
                lambda: weights.load(checkpoint, adapters, self._device, self._dtype, fast)
            )
        loaded = self._weights[checkpoint]
        engine = self._engines[checkpoint] = loaded.engine(self._kv_capacity(together))
        ends = end_tokens(loaded.model, chat.tokenizer)
        for spec in specs:
            self.models[spec] = LocalModel(engine, chat, ends, self._adapter_name(spec))

    def _kv_capacity(self, together: Sequence[Checkpoint]) -> int:
        footprints = self._local(together)
        per_token = sum(each.kv_bytes_per_token for each in footprints)
        if self._runtime.kv_cache_gb:
            return max(1, int(self._runtime.kv_cache_gb * GB) // per_token)
        free = self._free_bytes - sum(each.weight_bytes for each in footprints)
        return memory.kv_capacity(free, per_token, self._device)

    def _local(self, checkpoints: Sequence[Checkpoint]) -> list[weights.Footprint]:
        return [self._footprints[each] for each in checkpoints if not each.endpoint]

    def _adapters_of(self, checkpoint: Checkpoint) -> dict[str, Adapter]:
        return {
            name: self._adapters[spec.adapter]
            for spec in self._specs
            if spec.checkpoint == checkpoint and spec.adapter and (name := self._adapter_name(spec))
        }

    def _adapter_name(self, spec: ModelSpec) -> str | None:
        """peft uses names as module keys, where a path's dots cannot stand."""
        return f"adapter{self._specs.index(spec)}" if spec.adapter else None


def load_chat(checkpoint: Checkpoint) -> Chat:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.name, revision=checkpoint.revision, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        message = f"cannot load the tokenizer of {checkpoint.name}: {first_line(error)}"
        raise UserError(message) from error
    return Seq2SeqChat(tokenizer) if checkpoint.encoder_decoder else Chat(tokenizer)
