"""The per-problem count of generated tokens."""

from solver.errors import UserError


class TokenBudget:
    """Counts the tokens that both models generate for one problem."""

    def __init__(self, max_tokens: int) -> None:
        if max_tokens < 1:
            raise UserError(f"a token budget must be at least 1, not {max_tokens}")
        self.max_tokens = max_tokens
        self.used = 0

    def consume(self, n: int) -> bool:
        """Charge `n` tokens. False once the budget is exhausted."""
        if n < 0:
            raise UserError(f"cannot consume {n} tokens")
        self.used += n
        return not self.exhausted

    @property
    def exhausted(self) -> bool:
        return self.used >= self.max_tokens

    @property
    def remaining(self) -> int:
        return max(0, self.max_tokens - self.used)
