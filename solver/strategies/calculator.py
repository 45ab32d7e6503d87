"""A chain of thought that calls a calculator (Kadlčík et al., arXiv 2305.15017)."""

import re
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from solver import prompts
from solver.calculator.tools import Gadget
from solver.model import Prompt
from solver.models import Call, Models
from solver.strategies.cot import WritesChain

_SPACED_TAG = re.compile(r"< (?=/?(?:gadget|output|result)|$)")


@dataclass(frozen=True)
class Calculator(WritesChain):
    gadget_format: Literal["few-shot", "zero-shot"] = "few-shot"

    runs_on_encoder_decoders: ClassVar[bool] = True

    async def write(self, question: str, models: Models) -> Call:
        request = replace(self.request(self._prompt(question)), stops=("/result>",))
        return await models.generate(request, tool=Gadget())

    def closing_prompt(self, question: str, chain: str) -> Prompt:
        unfinished_call = re.compile(r"<gadget[^<>]*(?:>[^<>]*)?$")
        prefix = f"{unfinished_call.sub('', chain)}\n{prompts.RESULT_LABEL}".lstrip()
        return Prompt(self._prompt(question).messages, prefix)

    def reply(self, call: Call) -> str:
        """Without the spaces that T5 puts into tags, and with the end that the stop took off."""
        text = _SPACED_TAG.sub("<", call.text)
        return f"{text}/result>" if text.endswith("<") and not call.cut else text

    def _prompt(self, question: str) -> Prompt:
        return prompts.with_gadgets(question, few_shot=self.gadget_format == "few-shot")
