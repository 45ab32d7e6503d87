import pytest
import typer

from benchmarks.policies import Pool, main, replay, rollouts_of
from jobs import evaluate
from tests import runs


def test_a_replay_equals_the_real_run_that_draws_the_same_chains(smol_folder, tmp_path, capsys):
    data = runs.write_problems(tmp_path / "a.jsonl", ["Ann has 3 pens and buys 4. How many now?"])
    settings = {"max_chains": 3, "branches": 0, "margin": 9, "abandon_below": 1}
    arms = [{"strategy": "survey-chains", "samples": 3}, {"strategy": "adaptive", **settings}]
    arms += [{"strategy": "cot"}]
    rows = evaluate(experiments=arms, model=smol_folder, data=data, out=tmp_path / "run")
    survey, real, _ = rows.itertuples()
    answer = real.output.removeprefix("FINAL_ANSWER: ")
    right, tokens = replay([Pool(answer, rollouts_of(survey.details, None))], settings)
    assert (list(right), tokens) == ([1], real.generated_tokens)
    assert real.retries == 0

    main(str(tmp_path / "run"), "{branches: [0]}")
    assert "on 1 problems, against cot" in capsys.readouterr().out
    with pytest.raises(typer.BadParameter, match="not retry_temperature"):
        main(str(tmp_path / "run"), "{retry_temperature: [0.3, 1]}")
