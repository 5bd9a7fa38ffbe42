import contextlib
import json

import pytest

from fractile.bench.arithmetic import flops_per_step
from fractile.bench.workloads import WORKLOADS, workload_settings
from fractile.cli.main import main
from fractile.training.plan import plan_run
from fractile.training.request import Request


def plan_of(workload):
    settings = workload_settings(workload)
    with contextlib.ExitStack() as stack:
        return plan_run(Request.of(None, settings.pop("agent"), settings), None, stack)


def flops_of(workload):
    plan = plan_of(workload)
    return flops_per_step(plan.agent, plan.settings.learners["active"])


def test_the_arithmetic_of_a_dense_workload_is_as_worked_by_hand():
    first, hidden, one_action = 4 * 128, 128 * 128, 128 * 50
    acting = first + hidden + 128 * 2
    target, prediction = acting + one_action, first + hidden + one_action
    update = 64 * (target + 3 * prediction - first)
    assert flops_of("cartpole-qr") == 2 * (acting + update / 4)


def test_the_arithmetic_of_a_convolutional_workload_is_as_worked_by_hand():
    first, hidden, one_action = 8 * 8 * 16 * 3 * 3 * 4, 8 * 8 * 16 * 128, 128 * 200
    acting = first + hidden + 128 * 3
    target, prediction = acting + one_action, first + hidden + one_action
    update = 32 * (target + 3 * prediction - first)
    assert flops_of("minatar-qr") == 2 * (acting + update / 4)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_no_recipe_adds_to_a_workload(workload, short_survey):
    agent = plan_of(workload).agent
    (learner,) = agent.learners.values()
    assert (agent.schedule.steps_per_update, len(learner.terms.skeleton), learner.reader.n_step) == (4, 1, 1)
    assert not [name for name in learner.architecture.shapes if name.startswith("scales.") or ".value." in name]


def test_the_command_prints_an_object_a_line(capsys):
    assert main(["bench", "cartpole-qr", "--json", "--seconds", "0.1", "--set", "hidden=[8]", "warmup_steps=8"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["workload"] == "cartpole-qr"
    assert min(result[name] for name in ("steps_per_second", "seconds_to_first_step", "peak_memory_mb")) > 0


@pytest.mark.parametrize(
    ("words", "message"), [(["minatar-q"], "minatar-qr"), (["--set", "prioritized"], "NAME=VALUE")]
)
def test_mistakes_name_the_remedy(words, message, capsys):
    assert main(["bench", *words]) == 2
    assert message in capsys.readouterr().err
