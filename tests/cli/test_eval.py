"""`fractile eval`."""

import json

from hardy import FIXTURES, checkpoint_file, contents, copy_of

import fractile
from fractile.cli.main import main


def test_json_is_one_object_with_what_python_gives(capsys):
    run = FIXTURES / "pole"
    before = contents(run)
    assert main(["eval", str(run), "--episodes", "12", "--seed", "3", "--learner", "passive", "--json"]) == 0
    out, error = capsys.readouterr()
    result, record = fractile.evaluate(fractile.load(run, learner="passive"), "CartPole-v1", 12, 3), json.loads(out)
    assert (record["returns"], record["mean"], error) == (result.returns.tolist(), result.mean, "")
    assert (record["learner"], record["policy"], record["max_steps"]) == ("passive", "final", 10_000)
    assert contents(run) == before


def test_best_reads_the_best_policy_and_a_cut_is_reported(tmp_path, capsys):
    run = copy_of(FIXTURES / "pole", tmp_path)
    checkpoint_file(run, "policy-active").unlink()
    assert main(["eval", str(run), "--best", "--episodes", "2", "--max-steps", "3"]) == 0
    out, error = capsys.readouterr()
    assert out.startswith("Mean return 3 over 2 episodes")
    assert out.splitlines()[1] == "Reward per step: 1. No episode ended within 3 steps."
    *table, meaning, narrowed, tails = out.splitlines()[7:]
    assert [line.split()[0] for line in table] == ["action", "left", "right"]
    assert sum(line.endswith("chosen") for line in table) == 1 and "the mean return, by" in meaning
    assert narrowed.startswith("kappa = 1 narrows") and tails.startswith("The levels 0.1, 0.9 lie beyond")
    assert error == "warning: 2 of 2 episodes were cut short at max_steps = 3.\n"
