"""The innermost matrix product, which linear layers and attention are both made of."""

from solver.engine.cpu.vectors import WIDE, Array, load, prefetch, splat, spread, store, subroutine

ROWS = 6


@subroutine
def multiply(
    left: tuple[Array, int, int, int],
    panel: tuple[Array, int],
    out: tuple[Array, int, int],
    rows: int,
    depth: int,
    ahead: tuple[int, int],
) -> None:
    """Multiply up to six rows of `left` by a panel [depth, WIDE], summing in registers.

    Each operand is an array, where it starts, and its steps by row and by column. Meanwhile the
    panel's array is prefetched from `ahead[0]` on, by `ahead[1]` a step.
    """
    a, at, row_step, column_step = left
    b, b_at = panel
    # Missing rows repeat the last one, so that a row's result never depends on the others.
    r1, r2 = min(1, rows - 1) * row_step, min(2, rows - 1) * row_step
    r3, r4 = min(3, rows - 1) * row_step, min(4, rows - 1) * row_step
    r5 = min(5, rows - 1) * row_step
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0, WIDE)
    for k in range(depth):
        prefetch(b, ahead[0] + k * ahead[1], 1)
        column, weights = at + k * column_step, load(b, b_at + k * WIDE, WIDE)
        s0 += spread(a, column, WIDE) * weights
        s1 += spread(a, column + r1, WIDE) * weights
        s2 += spread(a, column + r2, WIDE) * weights
        s3 += spread(a, column + r3, WIDE) * weights
        s4 += spread(a, column + r4, WIDE) * weights
        s5 += spread(a, column + r5, WIDE) * weights
    c, c_at, c_step = out
    store(c, c_at, s0)
    store(c, c_at + min(1, rows - 1) * c_step, s1)
    store(c, c_at + min(2, rows - 1) * c_step, s2)
    store(c, c_at + min(3, rows - 1) * c_step, s3)
    store(c, c_at + min(4, rows - 1) * c_step, s4)
    store(c, c_at + min(5, rows - 1) * c_step, s5)
