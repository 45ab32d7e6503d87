import pytest

from jobs import evaluate
from jobs.config import load_config
from jobs.experiments import expand
from jobs.sources import Sources
from solver import UserError
from solver.strategies import STRATEGIES
from tests import runs, tiny


def experiments(name, **options):
    config = load_config(name, options)
    return {each.name: each for each in expand(config, Sources(config.run.runtime))}


def test_paper_holds_the_eight_variations(tiny_folder, tmp_path):
    tiny.save_adapter(tmp_path, tiny.model(), seed=1)
    adapters = {"decomposer_adapter": tmp_path, "evaluator_adapter": tmp_path}
    paper = experiments("paper", model=tiny_folder, **adapters)
    tuned = {name[0]: [bool(m.adapter) for m in each.models] for name, each in paper.items()}
    assert tuned == {"1": [False], "2": [False, False], "3": [True, False]} | {
        number: [True, True] for number in "45678"
    }
    assert len(paper) == 4 + 4 * 3
    assert {each.decomposer.checkpoint.quantization for each in paper.values()} == {"nf4"}
    assert [name[0] for name, each in paper.items() if each.soft_budget] == list("555666777")
    assert paper["7-embedding-cache-b1500"].embedder.name.endswith("all-MiniLM-L6-v2")


def test_a_variation_never_runs_without_its_adapter(tiny_folder):
    with pytest.raises(UserError, match="3-tuned-decomposer needs a fine-tuned decomposer"):
        experiments("paper", model=tiny_folder)
    assert len(experiments("paper", model=tiny_folder, strategy="1-cot,2-prompted")) == 2


def test_budgets_sweeps_where_budgets_bind(tiny_folder):
    swept = experiments("budgets", model=tiny_folder, strategy="mcts")
    assert [each.budget for each in swept.values()] == [100, 150, 200, 300, 500]


def test_best_gives_baselines_and_methods_one_prompt_and_model():
    best = experiments("best")
    assert list(best) == ["cot", "frugal", "best", "consensus"]
    assert len({each.decomposer for each in best.values()}) == 1
    assert best["cot"].strategy.chain_format == best["consensus"].strategy.chain_format == "lean"
    assert best["frugal"].strategy.step_format == best["best"].strategy.step_format == "lean"
    assert best["best"].probe


def test_every_strategy_and_the_example_run_on_a_real_model(smol_folder, tmp_path):
    names = [*STRATEGIES, f"{runs.ROOT}/examples/second_look.py:SecondLook"]
    arms = [{"strategy": names}, {"name": "embedding", "cache": "embedding"}]
    arms += [{"name": "t5", "strategy": "calculator", "model": "google/flan-t5-small"}]
    (tmp_path / "all.yaml").write_text(str({"model": smol_folder, "experiments": arms}))
    results = evaluate(tmp_path / "all.yaml", data="sample", limit=1, budget=70, out=tmp_path)
    assert len(results) == len(STRATEGIES) + 3
    assert results["error"].isna().all()
    assert results["answer"].notna().all()
    assert results["generated_tokens"].between(1, 70).all()
