"""The columns of a stored run. docs/results.md describes them."""

import pyarrow as pa

FORMAT_VERSION = 1

RESULTS = pa.schema(
    {
        "experiment": pa.string(),
        "method": pa.string(),
        "strategy": pa.string(),
        "model": pa.string(),
        "budget": pa.int64(),
        "seed": pa.int64(),
        "problem_id": pa.string(),
        "question": pa.string(),
        "gold": pa.string(),
        "answer": pa.string(),
        "answer_source": pa.string(),
        "correct": pa.bool_(),
        "output": pa.string(),
        "steps": pa.list_(pa.string()),
        "stop_reason": pa.string(),
        "error": pa.string(),
        "grader_version": pa.int64(),
        "details": pa.string(),
        "generated_tokens": pa.int64(),
        "decomposer_tokens": pa.int64(),
        "evaluator_tokens": pa.int64(),
        "prompt_tokens": pa.int64(),
        "cached_tokens": pa.int64(),
        "retries": pa.int64(),
        "cache_hits": pa.int64(),
        "seconds": pa.float64(),
        "replica": pa.string(),
    }
)

CALLS = pa.schema(
    {
        "experiment": pa.string(),
        "problem_id": pa.string(),
        "call": pa.int64(),
        "role": pa.string(),
        "step": pa.int64(),
        "attempt": pa.int64(),
        "prompt": pa.string(),
        "text": pa.string(),
        "prompt_tokens": pa.int64(),
        "generated_tokens": pa.int64(),
        "temperature": pa.float64(),
        "finish_reason": pa.string(),
        "score": pa.float64(),
        "expected_score": pa.float64(),
        "feedback": pa.string(),
        "outcome": pa.string(),
    }
)
