# Budgets small enough to bind: an unlimited solution takes 100 to 500 tokens.
strategy: [cot, stepwise, dual-track]
budget: [100, 150, 200, 300, 500]
