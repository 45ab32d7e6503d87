"""Train an adapter: check the input, tokenize, start the workers, and keep what they send."""

import logging
import os
import random
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from hashlib import sha256
from importlib.util import find_spec
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, cast

from cluster.claim import Claim
from cluster.interrupts import deferred_interrupts
from jobs.adapters import AdapterRecord
from jobs.sources import Sources
from jobs.training import examples as kinds
from jobs.training.batches import fitting, training_order
from jobs.training.examples import Rating, is_held_out, top_score_of
from jobs.training.feedback import with_feedback
from jobs.training.files import open_table, parse_rows
from jobs.training.output import AdapterFolder
from jobs.training.recipe import Recipe
from jobs.training.tokens import Example, Tokens, tokenize
from solver.errors import UserError
from solver.specs import Checkpoint, Runtime

if TYPE_CHECKING:
    from jobs.training.fitting import Event, Job

log = logging.getLogger("dualtrack")

Task = Literal["decomposer", "evaluator", "calcformer"]

_READERS: dict[Task, tuple[list[str], Callable[[Any], Example]]] = {
    "decomposer": (kinds.STEPS.names, kinds.NextStep.parse),
    "evaluator": (kinds.RATING_COLUMNS, Rating.parse),
    "calcformer": (kinds.CHAINS.names, kinds.Chain.parse),
}
_LINE_SECONDS = 10.0


def train(task: Task, recipe: Recipe) -> None:
    if not find_spec("trl"):
        raise UserError("training needs trl; install this package with its [train] extra")
    if recipe.batch_size % (recipe.workers or 1):
        raise UserError(f"{recipe.workers} workers cannot share a batch of {recipe.batch_size}")
    out = AdapterFolder(recipe.out, recipe.overwrite)
    out.check_free()
    columns, parse = _READERS[task]
    examples = parse_rows(open_table(recipe.data, columns[0]), recipe.data, columns, parse)
    settings = _prompt_settings(task, examples)
    sources = Sources(Runtime())
    base = sources.checkpoint(recipe.model, "nf4" if recipe.quantization == "nf4" else "none")
    if base.encoder_decoder and task != "calcformer":
        raise UserError(f"{recipe.model} is an encoder-decoder, which can only be a calcformer")
    inputs = recipe.inputs() | {
        "task": task,
        "model": base.name,
        "weights": sources.weights_digest(base)[:12],
        "examples": _digest(examples),
    }
    with Claim(out.folder) as claim:
        out.check_free()  # another training may have just finished here
        resume = out.checkpoint(inputs)
        training, held_out = _tokenized(examples, base, recipe, inputs)

        from jobs.training.fitting import Job

        job = Job(recipe, base, training, training_order(training, recipe), held_out, resume)
        log.info(
            "%s %d steps on %d examples, with %d held out",
            *("Resuming" if resume else "Training", job.steps, len(training), len(held_out)),
        )
        _run(job, _Listener(job, out, claim, inputs, settings))


def _prompt_settings(task: Task, examples: list[Example]) -> dict[str, Any]:
    if task == "evaluator":
        top_score = top_score_of(cast(list[Rating], examples))
        return {"score_format": "zero-shot", "rubric": "simple", "top_score": top_score}
    return {"step_format": "published"} if task == "decomposer" else {"gadget_format": "zero-shot"}


def _digest(examples: list[Example]) -> str:
    digest = sha256()
    for example in examples:
        digest.update(ascii(tuple(example)).encode())
    return digest.hexdigest()[:12]


def _tokenized(
    examples: list[Example], base: Checkpoint, recipe: Recipe, inputs: dict[str, Any]
) -> tuple[list[Tokens], list[Tokens]]:
    import torch
    from transformers import AutoConfig

    from solver.engine import weights
    from solver.host import load_chat

    weights.inspect(base, {}, torch.float32)  # refuses what no worker could load
    chat = load_chat(base)
    config = AutoConfig.from_pretrained(base.name, revision=base.revision).get_text_config()
    context = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", 0)
    limit = min(recipe.max_tokens, context or recipe.max_tokens)

    sides: tuple[list[Example], list[Example]] = [], []
    for each in random.Random(recipe.seed).sample(examples, len(examples)):
        if isinstance(each, Rating):
            sides[each.held_out].append(each)
        else:
            sides[is_held_out(each.question, recipe.held_out)].append(each)
    wanted = recipe.steps and recipe.steps * recipe.batch_size
    training = fitting(sides[0], chat, limit, wanted, "training")
    if not training:
        cause = f"is over {limit} tokens" if sides[0] else "is held out"
        raise UserError(f"nothing to train on: every example {cause}")
    held_out = fitting(sides[1], chat, limit, recipe.held_out_examples, "held-out")
    if recipe.held_out_examples and not held_out:
        log.warning("No example is held out, so there will be no held-out loss")
    tokens = [each for _, each in training]
    if isinstance(examples[0], Rating):
        ratings = cast(list[Rating], [example for example, _ in training])
        for at, rating in enumerate(with_feedback(ratings, recipe, ascii(inputs))):
            if rating != ratings[at] and (longer := tokenize(chat, rating)).length <= limit:
                tokens[at] = longer
    return tokens, [each for _, each in held_out]


def _run(job: "Job", listener: "_Listener") -> None:
    """One device here needs no Ray. On a cluster the driver may well have no device."""
    import torch

    from jobs.training.fitting import fit

    recipe = job.recipe
    gpus = 0 if recipe.device == "cpu" else torch.cuda.device_count()
    if os.environ.get("RAY_ADDRESS") or max(gpus, recipe.workers or 1) > 1:
        from cluster.training import run_workers

        layout = recipe.workers, recipe.device, recipe.batch_size, recipe.start_timeout
        run_workers(partial(fit, job), listener, *layout)
    else:
        with deferred_interrupts() as raise_if_interrupted:
            fit(job, listener, 1, bool(gpus) or recipe.device == "cuda", raise_if_interrupted)


class _Listener:
    """Shows progress and writes the files. Only the driver does, so workers share no disk."""

    def __init__(
        self,
        job: "Job",
        out: AdapterFolder,
        claim: Claim,
        inputs: dict[str, Any],
        settings: dict[str, Any],
    ) -> None:
        self._job, self._out, self._claim = job, out, claim
        self._inputs, self._settings = inputs, settings
        self._losses: list[float] = []
        self._first: tuple[int, float] | None = None
        self._last_line = 0.0

    def __call__(self, event: "Event") -> None:
        from jobs.training.fitting import Loss, Saved

        if isinstance(event, Loss) and event.held_out:
            log.info("Step %d: held-out loss %.4f", event.step, event.loss)
        elif isinstance(event, Loss):
            self._show(event.step, event.loss)
        elif isinstance(event, Saved):
            self._claim.check()
            self._out.save_checkpoint(event.archive, self._inputs)
            log.info("Step %d: checkpoint saved", event.step)
        else:
            self._claim.check()
            record = AdapterRecord(
                role="evaluator" if self._inputs["task"] == "evaluator" else "decomposer",
                base_model="@".join(filter(None, [event.base.name, event.base.revision])),
                quantization=event.base.quantization,
                settings=self._settings,
                training=self._inputs | {"held_out_loss": event.held_out_losses},
            )
            self._out.save_adapter(event.config, event.weights, record)
            log.info("Saved the adapter in %s", self._out.folder.location)

    def _show(self, step: int, loss: float) -> None:
        now, total = time.monotonic(), self._job.steps
        self._losses.append(loss)
        first_step, started = self._first = self._first or (step, now)
        if step in (first_step, total) or now - self._last_line >= _LINE_SECONDS:
            line = f"Step {step}/{total}: loss {fmean(self._losses):.4f}"
            if first_step < step < total:
                left = (now - started) / (step - first_step) * (total - step)
                line += f", about {timedelta(seconds=round(left))} left"
            log.info(line)
            self._losses, self._last_line = [], now
