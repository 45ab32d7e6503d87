"""Batched generation over token ids. It needs torch and transformers, and knows no maths."""
