from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from solver.engine import gathered, kernel_check, weights
from solver.engine.decoders import Decoder, LlamaDecoder
from solver.engine.fast import FastBatcher
from solver.engine.kernels import Kernels
from solver.engine.sequence import Sequence
from solver.errors import UserError
from solver.specs import Checkpoint
from tests import tiny
from tests.solver.engine.reference import (
    NEW_TOKENS,
    adapted,
    family_of_prompts,
    finish,
    generate,
    greedy,
)


def check_every_way(base, folder, prompts, **options):
    adapters, references = adapted(base, folder, **options)
    cases = [(prompt, name) for prompt in prompts for name in references]
    expected = [generate(references[name], prompt) for prompt, name in cases]
    assert len({str(expected[offset::3]) for offset in range(3)}) == 3
    ready = weights.prepare(base, adapters)
    assert type(ready.decoder.kernels) is not Kernels
    assert isinstance(ready.decoder, LlamaDecoder) == (base.config.model_type != "gemma")

    def run(batcher, some):
        return finish(batcher, [greedy(*case) for case in some])

    assert [run(ready.engine(512).batcher, [case])[0] for case in cases] == expected, "alone"
    roomy = ready.engine(4096).batcher
    assert run(roomy, cases) == expected, "batched, cold"
    assert run(roomy, cases) == expected, "warm"
    smallest = max(map(len, prompts)) + NEW_TOKENS
    tight = FastBatcher(ready.decoder, smallest, batch_tokens=23)
    assert run(tight, cases) == expected, "evicting, in small passes"


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_tiny_models(family, tmp_path):
    check_every_way(tiny.model(family), tmp_path, family_of_prompts())


def test_smollm(smol_folder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(smol_folder)
    questions = ["What is 12 * 7?", "Halve 90, then add 3 to it."]
    system = {"role": "system", "content": "You are a patient teacher of arithmetic. " * 5}
    prompts = [
        tokenizer.apply_chat_template(
            [system, {"role": "user", "content": question}], add_generation_prompt=True
        )["input_ids"]
        for question in questions
    ]
    base = AutoModelForCausalLM.from_pretrained(smol_folder, dtype=torch.float32)
    check_every_way(base, tmp_path, prompts, strength=2)


@pytest.mark.parametrize("kind", [Decoder, LlamaDecoder])
def test_the_reference_kernels(kind, monkeypatch):
    monkeypatch.setattr(gathered, "_GATHERED_TOKENS", 300)
    model, prompts = tiny.model(), family_of_prompts()
    expected = [generate(model, prompt) for prompt in prompts]
    batcher = FastBatcher(kind(model), 1024)
    assert finish(batcher, [greedy(prompt) for prompt in prompts]) == expected


def test_kernels_that_differ_from_the_reference_are_not_used(monkeypatch, caplog):
    class SeesTheFuture(Kernels):
        def attention(self, layout):
            late = layout.chunks + (layout.chunks[:, 1:2] == 3) * [0, 0, 0, 1]
            return super().attention(replace(layout, chunks=late))

    monkeypatch.setattr(kernel_check, "_tuned", lambda *_: SeesTheFuture())
    monkeypatch.setattr(kernel_check, "_checked", kernel_check._checked.__wrapped__)
    model, prompts = tiny.model(), family_of_prompts()
    expected = [generate(model, prompt) for prompt in prompts]
    batcher = weights.prepare(model, {}).engine(4096).batcher
    assert "slower kernels: the cpu attention is off by" in caplog.text
    assert finish(batcher, [greedy(prompt) for prompt in prompts]) == expected


def test_a_callers_hook_keeps_its_effect():
    model, prompts = tiny.model(), family_of_prompts()
    unsteered = [generate(model, prompt) for prompt in prompts]
    model.model.layers[0].mlp.register_forward_hook(lambda module, arguments, output: -output)
    expected = [generate(model, prompt) for prompt in prompts]
    batcher = weights.borrow(model).engine(4096).batcher
    assert finish(batcher, [greedy(prompt) for prompt in prompts]) == expected != unsteered


def test_adapters_of_other_ranks_and_layers_share_a_pass(tmp_path):
    base, prompts = tiny.model(), family_of_prompts(count=3)
    options = {"a": {"r": 2, "target_modules": ["q_proj", "up_proj"]}, "b": {"use_rslora": True}}
    adapters, expected = {}, []
    for name, chosen in options.items():
        adapters[name] = tiny.save_adapter(tmp_path / name, tiny.model(), 1, **chosen)
        reference = PeftModel.from_pretrained(tiny.model(), tmp_path / name)
        expected += [generate(reference, prompt) for prompt in prompts]
    batcher = weights.prepare(base, adapters).engine(4096).batcher
    assert finish(batcher, [greedy(each, name) for name in options for each in prompts]) == expected


@pytest.mark.parametrize(
    ("family", "options", "reason"),
    [
        ("mistral", {"sliding_window": 16}, "sliding-window"),
        ("gemma2", {"sliding_window": 16, "tie_word_embeddings": False}, "sliding_attention"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "conv"),
        ("bloom", {}, "packed attention"),
    ],
)
def test_other_attention_runs_plain_and_says_so(family, options, reason, caplog):
    model, prompts = tiny.model(family, **options), family_of_prompts()
    expected = [generate(model, prompt) for prompt in prompts]
    batcher = weights.prepare(model, {}).engine(4096).batcher
    assert reason in caplog.text
    assert finish(batcher, [greedy(prompt) for prompt in prompts]) == expected


@pytest.mark.parametrize(("fast", "options"), [(False, {}), (True, {"use_dora": True})])
def test_the_plain_engine_switches_adapters(fast, options, tmp_path):
    base = tiny.model()
    adapters, references = adapted(base, tmp_path, **options)
    cases = [(prompt, name) for prompt in family_of_prompts(count=4) for name in references]
    ready = weights.prepare(base, adapters, fast)
    assert not ready.decoder
    outputs = finish(ready.engine(4096).batcher, [greedy(*case) for case in cases])
    assert outputs == [generate(references[name], prompt) for prompt, name in cases]


@pytest.mark.parametrize("fast", [True, False])
def test_a_checkpoints_sampling_settings_do_not_leak_in(fast):
    model, prompts = tiny.model(), family_of_prompts()
    expected = [generate(model, prompt) for prompt in prompts]
    model.generation_config.update(repetition_penalty=5.0, suppress_tokens=[expected[0][0]])
    batcher = weights.prepare(model, {}, fast).engine(4096).batcher
    assert finish(batcher, [greedy(prompt) for prompt in prompts]) == expected


def test_nf4_with_an_adapter(tiny_folder, tmp_path):
    adapter = tiny.save_adapter(tmp_path, tiny.model(), seed=1)
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    quantized = AutoModelForCausalLM.from_pretrained(tiny_folder, quantization_config=nf4)
    weights.keep_nf4_in_float32(quantized)
    reference, prompts = PeftModel.from_pretrained(quantized, tmp_path), family_of_prompts()
    checkpoint = Checkpoint(tiny_folder, quantization="nf4")
    ready = weights.load(checkpoint, {"a": adapter}, torch.device("cpu"), torch.float32, True)
    assert ready.decoder
    outputs = finish(ready.engine(4096).batcher, [greedy(prompt, "a") for prompt in prompts])
    assert outputs == [generate(reference, prompt) for prompt in prompts]


@pytest.mark.parametrize(
    "other", [{"hidden_size": 32}, {"num_hidden_layers": 1}, {"num_hidden_layers": 3}]
)
def test_another_models_adapter_is_refused_before_weights_load(other, tiny_folder, tmp_path):
    adapter = tiny.save_adapter(tmp_path, tiny.model(**other), seed=1, target_modules=["q_proj"])
    with pytest.raises(UserError, match="does not fit"):
        weights.inspect(Checkpoint(tiny_folder), {"a": adapter}, torch.float32)


def test_loading_asks_for_no_kernel_from_the_hub(tiny_folder):
    ready = weights.load(Checkpoint(tiny_folder), {}, torch.device("cpu"), torch.float32, True)
    assert not ready.model.use_kernels


def test_a_choice_is_the_softmax_over_its_tokens():
    model, prompt = tiny.model(), family_of_prompts()[0]
    expected = model(torch.tensor([prompt])).logits[0, -1, [5, 9, 7]].softmax(-1).tolist()
    sequence = Sequence(list(prompt), 1, choices=(5, 9, 7))
    finish(FastBatcher(Decoder(model), 256), [sequence])
    assert sequence.probabilities == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("fast", [True, False])
def test_running_out_of_memory_shrinks_the_batch(fast, monkeypatch):
    model, prompts = tiny.model(), family_of_prompts()
    expected = [generate(model, prompt) for prompt in prompts]
    batcher = weights.prepare(model, {}, fast).engine(4096).batcher
    limit, refused = 40 if fast else 250, []

    # Each is in the middle of a layer, after its KV was written.
    owner, name = (
        (batcher.decoder.kernels, "gate") if fast else (model.model.layers[0].mlp, "forward")
    )
    original = getattr(owner, name)

    def on_small_device(x, *others):
        if x.shape[:-1].numel() > limit:
            refused.append(True)
            torch.empty(2**60, dtype=torch.uint8)
        return original(x, *others)

    monkeypatch.setattr(owner, name, on_small_device)
    assert finish(batcher, [greedy(prompt) for prompt in prompts]) == expected
    assert refused
