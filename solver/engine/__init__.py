"""Batched generation over token ids. It needs torch and transformers, and knows no maths."""

import logging

# Importing peft imports bitsandbytes, which warns that it does without an optional kernel.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
