"""Exported policies against the library's public methods."""

import json
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from shipping_parts import NESTED, untrained_policy

import fractile
from fractile.config.building.risks import risk_from
from fractile.config.presets.agents import FOR_DISCRETE_ACTIONS
from fractile.errors import FractileError
from fractile.export.files import export
from fractile.policies.policy import Policy

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
from fractile.export.checking import random_inputs  # noqa: E402
from fractile.export.model import policy_model  # noqa: E402

VECTOR, FIVE, LEVELS = spaces.Box(-3, 3, (3,), np.float32), spaces.Discrete(5, start=-1), [0.0, 0.13, 0.52, 0.91, 1.0]
SCALED = {"normalize_observations": True, "normalize_rewards": True, "layer_norm": True}


def session_of(policy, risk=None):
    model = policy_model(policy._record, risk_from(risk or "mean"), LEVELS)
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def check(policy, space, risk=None, masked=False, tolerance=1e-4):
    """On a batch of 7 as Gymnasium gives it, and on a batch of 1. Gives the actions."""
    session, batch = session_of(policy, risk), batch_space(space, 7)
    batch.seed(0)
    obs, feed = batch.sample(), {}
    for name, path in json.loads(session.get_modelmeta().custom_metadata_map["observations"]).items():
        feed[name] = obs
        for key in path:
            feed[name] = feed[name][key]
    if masked:
        count = policy._record.task.actions.count
        feed["mask"] = (np.random.default_rng(0).random((7, count)) < 0.4) | (np.arange(count) == np.c_[:7] % count)
    expected = policy.act(obs, feed.get("mask"), risk), policy.q_values(obs), policy.quantiles(obs, LEVELS)
    for size in (7, 1):
        action, *values = session.run(["action", "q_values", "quantiles"], {k: v[:size] for k, v in feed.items()})
        np.testing.assert_array_equal(action, expected[0][:size].astype(np.int64), strict=True)
        for ours, theirs in zip(values, expected[1:]):
            np.testing.assert_allclose(ours, theirs[:size], atol=tolerance * np.abs(theirs).max(), rtol=0, strict=True)
    return expected[0]


# Each measure meets a head that distorts its levels, and one that weights its atoms.
RISKS = {"c51": "cpw:0.71", "qrdqn": "cvar:0.25", "fqf": "wang:-0.75", "iqn": "cvar:0.25", "m-iqn": "wang:-0.75"}
RISKS |= {"ksme-iqn": "norm:3", "ksme-m-iqn": "pow:-2", "btr": "cpw:0.71"}


@pytest.mark.parametrize("agent", FOR_DISCRETE_ACTIONS)
def test_every_preset_with_scaling_masks_an_offset_and_risk(agent):
    policy = untrained_policy(VECTOR, FIVE, True, agent, dueling=True, **SCALED)
    assert len(set(check(policy, VECTOR, RISKS.get(agent), masked=True))) > 1


def test_the_risk_measure_changes_the_exported_action():
    policy = untrained_policy(VECTOR, FIVE)
    assert not np.array_equal(check(policy, VECTOR, "pow:-8"), check(policy, VECTOR))


FRAMES = spaces.Box(0, 255, (4, 44, 44), np.uint8)
MASKED = spaces.Dict(observation=VECTOR, action_mask=spaces.Box(np.int8([1, 0, 0, 0, 0]), 1, (5,), np.int8))
KINDS = {
    "discrete": (spaces.Discrete(3, start=10), spaces.Discrete(3, start=-1), {}),
    "nested": (NESTED, spaces.MultiDiscrete([2, 3], start=[-1, 4]), {"filters": (3,), "padding": "same"} | SCALED),
    "mask in the observation": (MASKED, FIVE, {}),
    "minatar": (spaces.Box(0, 1, (10, 10, 4), np.bool_), spaces.MultiBinary(2), {"filters": (3,)}),
    "impala": (FRAMES, FIVE, {"agent": "btr", "filters": (2, 3), "impala_pool": 4}),
    "a grid that follows the returns": (VECTOR, FIVE, {"agent": "c51", "adaptive_grid": True}),
    "priors": (VECTOR, FIVE, {"agent": "ids", "ensemble_prior": 2, "min_reward_scale": 5} | SCALED),
    "bfloat16": (VECTOR, FIVE, {"precision": "bfloat16"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_observation_and_action(kind):
    space, actions, settings = KINDS[kind]
    check(untrained_policy(space, actions, **settings), space, tolerance=2e-2 if kind == "bfloat16" else 1e-4)


def test_inputs_have_the_spaces_own_types_and_pass_the_check_before_writing(tmp_path):
    boxes = {dtype: spaces.Box(0, 99, (2,), np.dtype(dtype)) for dtype in ("float16", "float64", "int8", "int64")}
    boxes |= {"uint64": spaces.Box(0, 2**40, (2,), np.uint64), "action_mask": spaces.Box(0, 1, (5,), np.float32)}
    inputs, _ = export(untrained_policy(spaces.Dict(boxes), FIVE), tmp_path / "policy.onnx")
    assert {port.name: port.dtype for port in inputs} == {f"obs.{key}": box.dtype.name for key, box in boxes.items()}


def test_stacked_frames_are_one_input():
    frame = spaces.Box(0, 255, (44, 44), np.uint8)
    check(untrained_policy(frame, FIVE, frame_stack=4, torso="nature", filters=(2, 3, 4)), FRAMES)


@pytest.mark.parametrize("shape", [(12, 10), (3, 12, 10), (12, 10, 3), (40, 36)])
def test_a_background_is_subtracted_in_the_file_too(shape):
    settings = {"normalize_observations": True, "subtract_background": True, "frame_stack": 2, "filters": (2,)}
    check(untrained_policy(spaces.Box(0, 1, shape, np.float32), FIVE, **settings), spaces.Box(0, 1, (2, *shape)))


def test_keys_that_give_one_name_stay_two_inputs():
    space = spaces.Dict({"a.b": VECTOR, "a": spaces.Dict(b=VECTOR)})
    check(untrained_policy(space, FIVE, agent="dqn"), space)


def test_a_torso_of_the_users_own():
    def torso(shape, key):
        layers = [
            eqx.nn.Lambda(lambda image: image.transpose(2, 0, 1)),
            eqx.nn.Conv2d(shape[2], 4, 3, padding=1, groups=2, key=key),
            eqx.nn.GroupNorm(2, 4),
            eqx.nn.AvgPool2d(2, 2),
            eqx.nn.Lambda(lambda x: jax.nn.gelu(x).ravel()),
            eqx.nn.MLP(4 * 3 * 4, 6, 7, 1, jax.nn.silu, jax.nn.softplus, key=key),
        ]
        return eqx.nn.Sequential(layers)

    space = spaces.Box(-1, 1, (6, 8, 2), np.float32)
    check(untrained_policy(space, FIVE, parts=fractile.Agent(torso=torso)), space)


def test_an_operation_with_no_rule_is_named_and_nothing_is_written(tmp_path):
    parts = fractile.Agent(torso=lambda shape, key: eqx.nn.Lambda(jax.lax.lgamma))
    with pytest.raises(FractileError, match="uses JAX's lgamma"):
        export(untrained_policy(VECTOR, FIVE, parts=parts), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_the_network_is_stored_and_run_once_for_all_three_outputs():
    policy = untrained_policy(FRAMES, FIVE, agent="iqn", filters=(4, 4, 4), hidden=(300, 200))
    model = policy_model(policy._record, risk_from("mean"), LEVELS)
    assert [node.op_type for node in model.graph.node].count("Conv") == 3
    assert [list(constant.dims) for constant in model.graph.initializer].count([300, 200]) == 1


@pytest.mark.parametrize(("rule", "wrong", "output"), [("argmax", "argmin", "action"), ("max", "min", "q_values")])
def test_a_model_that_disagrees_leaves_the_earlier_file(tmp_path, monkeypatch, rule, wrong, output):
    from fractile.export.rules import RULES

    monkeypatch.setitem(RULES, rule, RULES[wrong])
    (file := tmp_path / "policy.onnx").write_text("earlier")
    with pytest.raises(FractileError, match=f"differs from the policy in .*{output}"):
        export(untrained_policy(VECTOR, FIVE), file)
    assert file.read_text() == "earlier"


def with_arrays(policy, change):
    params = policy._record.params
    return Policy(replace(policy._record, params=params | change(params)))


def test_far_values_and_the_support_of_logs_are_exported():
    of_logs = {"support": 0.5, "reward_offset": 3.0, "episode_steps": 5, "robust_scales": True}
    reward = {"unit": 0.5, "whole_unit": 20.0, "knees": [0.1, 0.2], "has_far": [True, True]}
    policy = with_arrays(
        untrained_policy(VECTOR, FIVE, True, **SCALED, **of_logs),
        lambda params: (
            {f"scales.reward.{name}": jax.numpy.asarray(value) for name, value in reward.items()}
            | {"scales.obs.0.quartiles.log_range": -3 * params["scales.obs.0.quartiles.log_range"]}
        ),
    )
    assert len(set(check(policy, VECTOR, masked=True))) > 1


def test_the_check_before_writing_draws_numbers_of_the_policys_own_size():
    far = {"scales.obs.0.mean": np.float32([100, 400, -7]), "scales.obs.0.variance": np.float32([4, 4, 4])}
    (stacks,), _ = random_inputs(with_arrays(untrained_policy(VECTOR, FIVE, **SCALED), lambda _: far)._record)
    np.testing.assert_allclose(stacks.mean(axis=(0, 1)), [100, 400, -7], atol=2)
