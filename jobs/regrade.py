"""Grade a run's stored outputs again."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from cluster.claim import Claim
from cluster.store import RunStore
from cluster.writer import verdict


@dataclass
class Changes:
    """Counts of rows, by experiment."""

    rows: Counter[str] = field(default_factory=Counter)
    now_right: Counter[str] = field(default_factory=Counter)
    now_wrong: Counter[str] = field(default_factory=Counter)


def regrade(store: RunStore) -> Changes:
    """Each part is replaced whole and says who graded it, so stopping anywhere is safe."""
    changes = Changes()
    with Claim(store.folder) as claim:
        for name in store.parts():
            stored = store.read_part("results", name)
            before = stored.to_pylist()
            after = [row | verdict(row) for row in before]
            for old, new in zip(before, after, strict=True):
                changes.rows[old["experiment"]] += 1
                if old["correct"] != new["correct"]:
                    changed = changes.now_right if new["correct"] else changes.now_wrong
                    changed[old["experiment"]] += 1
            graded = pa.Table.from_pylist(after, stored.schema)
            if not graded.equals(stored):
                claim.check()
                store.replace_part("results", name, graded)
    return changes
