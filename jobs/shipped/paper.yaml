# The eight variations of the Dual-Track paper (arXiv 2604.25039), under its protocol:
# feedback on every step, no calculator, and no cache except where a variation has one.
# Name the adapters with --decomposer-adapter and --evaluator-adapter.
model: unsloth/Meta-Llama-3.1-8B-Instruct
quantization: nf4
strategy: dual-track
evaluator: model
feedback: always
calculator: false
cache: none
fine_tuned: [decomposer, evaluator]

experiments:
  - {name: 1-cot, strategy: cot, fine_tuned: []}
  - {name: 2-prompted, fine_tuned: []}
  - {name: 3-tuned-decomposer, fine_tuned: [decomposer]}
  - {name: 4-tuned}
  - {name: 5-soft-budget, budget: &budgets [1000, 1500, 2000], budget_mode: soft}
  - {name: 6-fingerprint-cache, budget: *budgets, budget_mode: soft, cache: fingerprint}
  - {name: 7-embedding-cache, budget: *budgets, budget_mode: soft, cache: embedding}
  - {name: 8-strict-budget, budget: *budgets}
