"""One worker's part of a training: trl's trainer over a peft model. It reports through `emit`."""

import io
import math
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa
import torch
import transformers
from datasets import Dataset
from huggingface_hub import constants
from peft import LoraConfig, get_peft_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from trl import SFTConfig  # type: ignore[attr-defined]
from trl.trainer.utils import disable_dropout_in_model

from jobs.adapters import CONFIG, WEIGHTS
from jobs.training.loss import ReplyTrainer, collate
from jobs.training.recipe import WARMUP_STEPS, Recipe
from jobs.training.tokens import Tokens
from solver.engine import memory, weights
from solver.errors import UserError
from solver.host import load_chat
from solver.specs import Checkpoint


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    base: Checkpoint
    examples: list[Tokens] = field(repr=False)
    order: list[int] = field(repr=False)  # every batch of every epoch, end to end
    held_out: list[Tokens] = field(repr=False)
    resume: bytes | None = field(repr=False)

    @property
    def steps(self) -> int:
        return math.ceil(len(self.order) / self.recipe.batch_size)


class Loss(NamedTuple):
    step: int
    loss: float
    held_out: bool


class Saved(NamedTuple):
    step: int
    archive: bytes  # transformers' checkpoint folder, zipped


class Trained(NamedTuple):
    config: bytes
    weights: bytes
    base: Checkpoint
    held_out_losses: dict[int, float]


Event = Loss | Saved | Trained


def fit(
    job: Job,
    emit: Callable[[Event], None],
    workers: int = 1,
    on_gpu: bool = False,
    raise_if_interrupted: Callable[[], None] = lambda: None,
) -> None:
    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable is only read on import
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    memory.keep_freed_memory()
    device = weights.pick_device("cuda" if on_gpu else "cpu")
    dtype = weights.pick_dtype(job.recipe.dtype, device)
    if job.base.encoder_decoder and dtype == torch.float16:
        dtype = torch.float32  # T5 overflows in float16
    base = job.base
    if job.recipe.quantization == "auto" and on_gpu and not base.encoder_decoder:
        base = replace(base, quantization="nf4")
    with TemporaryDirectory(prefix="dualtrack-") as scratch:
        arguments = _arguments(job, scratch, workers, on_gpu, dtype)
        trainer = _trainer(job, _adapted(base, job.recipe, arguments.device, dtype), arguments)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(_Reporter(emit, raise_if_interrupted))
        if job.resume:
            zipfile.ZipFile(io.BytesIO(job.resume)).extractall(Path(scratch, "resumed"))
        # The CPU's fused attention is slow to differentiate in half precision.
        with nullcontext() if on_gpu or dtype == torch.float32 else sdpa_kernel(SDPBackend.MATH):
            trainer.train(resume_from_checkpoint=job.resume and f"{scratch}/resumed")
        if trainer.is_world_process_zero():
            trainer.model.save_pretrained(scratch, save_embedding_layers=False)
            history = trainer.state.log_history
            losses = {each["step"]: each["eval_loss"] for each in history if "eval_loss" in each}
            config, tensors = (Path(scratch, name).read_bytes() for name in (CONFIG, WEIGHTS))
            emit(Trained(config, tensors, base, losses))


def _adapted(base: Checkpoint, recipe: Recipe, device: torch.device, dtype: torch.dtype) -> Any:
    needed, free = weights.inspect(base, {}, dtype).weight_bytes, memory.free_bytes(device)
    if needed > free:
        raise UserError(
            f"{base.name} needs {needed / memory.GB:.1f} GB of {device.type} memory for its "
            f"weights alone, and {free / memory.GB:.1f} GB are free; try --quantization nf4"
        )
    model = weights.load(base, {}, device, dtype, fast=False).model
    # The held-out loss would repack NF4 weights for a kernel that has no gradient.
    weights.keep_nf4_in_float32(model)
    # Without dropout, a step depends on no random state.
    disable_dropout_in_model(model)
    for module in model.modules():
        if isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
    transformers.set_seed(recipe.seed)
    config = LoraConfig(
        r=recipe.rank,
        lora_alpha=recipe.alpha,
        target_modules="all-linear",
        task_type="SEQ_2_SEQ_LM" if base.encoder_decoder else "CAUSAL_LM",
    )
    return get_peft_model(model, config, revision=base.revision)


def _arguments(job: Job, folder: str, workers: int, on_gpu: bool, dtype: torch.dtype) -> Any:
    recipe = job.recipe
    share = recipe.batch_size // workers
    at_once = max(size for size in range(1, recipe.micro_batch + 1) if share % size == 0)
    warmup = recipe.warmup_steps
    return SFTConfig(
        folder,
        max_steps=job.steps,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=share // at_once,
        train_sampling_strategy="sequential",
        learning_rate=recipe.learning_rate,
        lr_scheduler_type="cosine",
        warmup_steps=min(WARMUP_STEPS, job.steps // 10) if warmup is None else warmup,
        seed=recipe.seed,
        use_cpu=not on_gpu,
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        activation_checkpointing=on_gpu,
        ddp_find_unused_parameters=False,
        dataloader_pin_memory=on_gpu,
        remove_unused_columns=False,
        dataset_kwargs={"skip_prepare_dataset": True},
        # One at a time, so that the held-out loss is a mean over examples on any number of workers.
        per_device_eval_batch_size=1,
        prediction_loss_only=True,
        eval_on_start=bool(job.held_out) and not job.resume,
        eval_strategy="steps" if job.held_out else "no",
        eval_steps=recipe.checkpoint_steps,
        save_steps=recipe.checkpoint_steps,
        save_total_limit=1,
        logging_steps=1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
    )


def _trainer(job: Job, model: Any, arguments: Any) -> Any:
    examples = [*job.examples, *job.held_out]
    parts = {
        "model": model,
        "args": arguments,
        "processing_class": load_chat(job.base).tokenizer,
        "train_dataset": _places(job.order),
        "eval_dataset": _places(list(range(len(job.examples), len(examples)))),
        "data_collator": lambda rows: collate([examples[row["at"]] for row in rows]),
    }
    if not job.base.encoder_decoder:
        return ReplyTrainer(**parts)
    trainer = transformers.Trainer(**parts)  # trl's has no encoder-decoders
    trainer.model_accepts_loss_kwargs = False  # T5 takes a count of tokens, and ignores it
    return trainer


def _places(numbers: list[int]) -> Dataset:
    """Examples by their number, so that epochs cost no memory. Nothing is cached or hashed."""
    return Dataset(pa.table({"at": numbers}), fingerprint="places")


class _Reporter(transformers.TrainerCallback):
    def __init__(
        self, emit: Callable[[Event], None], raise_if_interrupted: Callable[[], None]
    ) -> None:
        self._emit = emit
        self._raise_if_interrupted = raise_if_interrupted

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        try:
            self._raise_if_interrupted()
        except KeyboardInterrupt:
            control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, **passed: Any) -> None:
        for key in passed["logs"].keys() & {"loss", "eval_loss"}:
            if not math.isfinite(loss := float(passed["logs"][key])):
                raise UserError(
                    f"the loss is {loss} at step {state.global_step}; "
                    "try a lower --learning-rate or --set dtype=float32"
                )
            if state.is_world_process_zero:
                self._emit(Loss(state.global_step, loss, key == "eval_loss"))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == state.max_steps:
            return  # the adapter itself follows
        if state.is_world_process_zero:
            content = io.BytesIO()
            with zipfile.ZipFile(content, "w") as archive:
                for file in Path(args.output_dir, f"checkpoint-{state.global_step}").iterdir():
                    archive.write(file, file.name)
            self._emit(Saved(state.global_step, content.getvalue()))
        self._raise_if_interrupted()
