from hypothesis import given
from hypothesis import strategies as st

from solver.engine.prefix_cache import SCRATCH
from solver.engine.scheduler import Scheduler
from solver.engine.sequence import Sequence

REQUESTS = st.tuples(
    st.lists(st.integers(0, 1), min_size=1, max_size=14),
    st.integers(1, 6),
    st.sampled_from([None, "adapter"]),
    st.integers(0, 8),  # the pass before which it arrives
)


def run_pass(scheduler, pool):
    """Stands in for the model: a slot's KV is the adapter and all tokens up to its own."""
    chunks = scheduler.schedule()
    assert sum(len(chunk.writes) for chunk in chunks) <= scheduler.batch_tokens
    for chunk in chunks:
        for position, slot in enumerate(chunk.writes, len(chunk.slots) - len(chunk.writes)):
            pool[slot] = chunk.sequence.adapter, chunk.sequence.tokens[: position + 1]
    for chunk in chunks:
        for position, slot in enumerate(chunk.slots):
            assert pool[slot] == (chunk.sequence.adapter, chunk.sequence.tokens[: position + 1])
        if chunk.needs_logits:
            chunk.sequence.append(sum(chunk.sequence.tokens) % 2)
    return chunks, scheduler.retire()


@given(st.lists(REQUESTS, min_size=1, max_size=12), st.integers(20, 200), st.integers(1, 30))
def test_every_sequence_finishes_on_its_own_kv_within_the_bound(requests, capacity, batch_tokens):
    scheduler, pool, left = Scheduler(capacity, batch_tokens), {}, len(requests)
    for number in range(1000):
        for prompt, max_tokens, adapter, arrival in requests:
            if arrival == number:
                scheduler.waiting.append(Sequence(list(prompt), max_tokens, adapter))
        left -= len(run_pass(scheduler, pool)[1])
        stored = [str(kv) for slot, kv in pool.items() if slot != SCRATCH]
        assert len(stored) == len(set(stored)) <= capacity
        if not left:
            break
    assert left == 0
    assert scheduler.cache.available == capacity


def test_a_prefix_that_arrives_many_times_at_once_is_computed_once():
    scheduler = Scheduler(1000, 1000)
    sequences = [Sequence([*range(100), 500 + i], 1) for i in range(8)]
    scheduler.waiting.extend(sequences)
    _, finished = run_pass(scheduler, {})
    assert finished == sequences
    assert sum(sequence.computed for sequence in sequences) == scheduler.cache.stored == 108
