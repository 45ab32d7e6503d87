# A cheap and an accurate recipe, both chosen on GSM8K train, beside baselines with the same prompt.
# For another model, name it with --model, and its probe with --probe.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct@31b70e2e869a7173562077fd711b654946d38674
limit: 300
evaluator: probe
chain_format: lean

experiments:
  - {name: cot, strategy: cot}
  - {name: frugal, strategy: adaptive, max_chains: 1}
  - {name: best, strategy: adaptive, margin: 0.8, max_chains: 3, branches: 1}
  # Two chains are what best's tokens pay for.
  - {name: consensus, strategy: consensus, min_samples: 2, max_samples: 2}
