"""The scores here are made up."""

import numpy as np
import pytest

from fractile import FractileError
from fractile.reports.reading import score_table
from fractile.reports.reading.baselines import Baselines


@pytest.fixture
def read(tmp_path):
    def read(content, env):
        (tmp_path / "scores.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return Baselines(tmp_path / "scores.csv").of(env)

    return read


def scores(baselines):
    return {
        baseline.label.removesuffix(", kind of return not stated"): baseline.scores.tolist() for baseline in baselines
    }


def test_each_column_of_numbers_is_a_baseline_where_no_agent_is_named(read):
    text = "game,random,human,comment\nms_pacman,300.5,7000,hard\npong,-20,15,\n"
    assert scores(read(text, "ALE/MsPacman-v5")) == {"random": [300.5], "human": [7000]}


def test_rows_at_several_steps_are_a_curve(read):
    (curve,) = read("agent,game,agent_steps,mean,std\nA,pong,200,5,1\na,Pong,0,-21,0\nA,qbert,0,9,1\n", "ALE/Pong-v5")
    assert (curve.steps.tolist(), curve.scores.tolist()) == ([0, 200], [-21, 5])


def test_sources_are_kept_apart_and_another_version_is_named(read):
    text = "source,agent,env,mean,plus_minus,agent_steps,seeds\n"
    text += (
        "p,A,CartPole,400,9,,5\nq,A,CartPole-v1,450,9,1000,3\nq,B,CartPole-v0,200,0,1000,3\nq,B,Acrobot-v1,-80,1,9,3"
    )
    found = read(text, "CartPole-v1")
    assert scores(found) == {"A (p)": [400], "A (q)": [450], "B (q), on CartPole-v0": [200]}
    assert np.isnan(found[0].steps).all()
    assert all("kind of return not stated" in baseline.label for baseline in found)


@pytest.mark.parametrize(
    ("written", "variant", "env", "matches"),
    [
        ("breakout", "", "ALE/Breakout-v5", True),
        ("BreakoutNoFrameskip-v4", "", "ALE/Breakout-v5", True),
        ("Space Invaders", "", "ALE/SpaceInvaders-v5", True),
        ("breakout", "", "MinAtar/Breakout-v0", False),
        ("BreakoutNoFrameskip-v4", "", "MinAtar/Breakout-v0", False),
        ("MinAtar/Breakout-v0", "", "MinAtar/Breakout-v0", True),
        ("space_invaders", "minatar_v0", "MinAtar/SpaceInvaders-v0", True),
        ("breakout", "minatar_v0", "ALE/Breakout-v5", False),
        ("breakout", "gymnax_0.0.6", "MinAtar/Breakout-v0", False),
        ("MountainCar-v0", "", "MountainCarContinuous-v0", False),
        ("Maze-v0", "", "my_envs:Maze-v0", True),
        ("Maze-v0", "", "", False),
    ],
)
def test_which_names_match_an_environment(read, written, variant, env, matches):
    assert bool(read(f"agent,game,score,env_variant\nA,{written},1,{variant}\n", env)) == matches


def test_training_scores_go_only_with_training_curves(read):
    text = "agent,frames,game,approx_score,env_variant,return_kind\n"
    text += "A,800,asterix,20,minatar_v0,training\nA,800,asterix,30,minatar_v0,greedy\n"
    training, greedy = read(text, "MinAtar/Asterix-v0")
    assert [training.belongs_with("train/return"), training.belongs_with("eval/return")] == [True, False]
    assert [greedy.belongs_with("train/return"), greedy.belongs_with("eval/return")] == [False, True]


@pytest.mark.parametrize(("env", "steps"), [("ALE/Asterix-v5", 200), ("MinAtar/Asterix-v0", 800)])
def test_an_atari_step_is_four_frames(read, env, steps):
    assert read(f"agent,frames,env,mean\nA,800,{env},20\n", env)[0].steps.tolist() == [steps]


@pytest.mark.parametrize(
    "text",
    [
        "agent,env,mean,steps\nÄ,Taxi-v3,-1234.5,50000\n",
        "\ufeffagent,env,mean,steps\r\nÄ,Taxi-v3,-1234.5,50000\r\n",
        "agent,env,mean,steps\rÄ,Taxi-v3,-1234.5,5E+04",
        "sep=;\nagent;env;mean;steps\nÄ;Taxi-v3;-1.234,5;50.000\n",
        "agent\tenv\tmean\tsteps\nÄ\tTaxi-v3\t\N{MINUS SIGN}1\N{NO-BREAK SPACE}234,5\t50 000\n",
        'Scores,,,,\n,,,,\n, Agent , "Env",MEAN,Steps,\n,,,,\n,Ä , Taxi-v3,"(1,234.50)","50,000",\n,Total,,-1234.5,\n',
        "agent,env,mean,steps\nÄ,Taxi-v3,-1234.5,50000\nagent,env,mean,steps\nB,Taxi-v3,N/A,50000\nC,Taxi-v3\n",
        "agent,env,mean,steps,source\nÄ,Taxi-v3,-1234.5,50000\n".encode("utf-16"),
    ],
)
def test_files_as_spreadsheets_save_them_read_alike(read, text):
    (baseline,) = read(text, "Taxi-v3")
    assert (baseline.name, baseline.scores.tolist(), baseline.steps.tolist()) == ("Ä", [-1234.5], [50_000])


@pytest.mark.parametrize(
    ("rows", "score"),
    [("A;Taxi-v3;76,639\nB;Other;1,5", 76.639), ("A;Taxi-v3;76,639\nB;Other;1.5", 76_639), ("A;Taxi-v3;0,639", 0.639)],
)
def test_other_cells_settle_what_a_comma_means(read, rows, score):
    assert read(f"agent;env;mean\n{rows}\n", "Taxi-v3")[0].scores.tolist() == [score]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("agent,task,mean\nA,Taxi-v3,1\n", "no column called env"),
        ("agent,env,reward\nA,Taxi-v3,1\n", "column called mean or score"),
        ("agent,env,mean,Mean\nA,Taxi-v3,1,2\n", "two columns called 'Mean'"),
        ("agent,env,mean\nA,Taxi-v3,high\n", "row 2: mean is 'high'"),
        ("agent,env,mean\nA,Taxi-v3,1e999\n", "row 2: mean is '1e999'"),
        ("agent;env;mean\nA;Taxi-v3;1.234\n", "could be 1.234 or 1234"),
        ("agent,env,mean\nA,Taxi-v3,1,5\n", "row 2: the header has 3 cells"),
        ("agent,env,mean\nA,Taxi-v3,1\nB,2.5\n", "row 3: env is a number"),
        ("agent,env,mean\nA,Taxi-v3,1\nB,,2\n", "row 3: env is empty"),
        ("agent,env,mean\nA,Taxi-v3,1\nA,Taxi-v3,2\n", "row 3: A has another score in row 2"),
        ("agent,env,mean,return_kind\nA,Taxi-v3,1,best\n", "Write training or evaluation"),
        ("agent,env,mean\nÄ,Taxi-v3,1\n".encode("cp1252"), "Save it as CSV UTF-8"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, content, message):
    with pytest.raises(FractileError, match=message):
        read(content, "Taxi-v3")


def test_the_size_is_limited(read, monkeypatch):
    monkeypatch.setattr(score_table, "MAX_BYTES", 20)
    with pytest.raises(FractileError, match="larger than 20 bytes"):
        read("agent,env,mean\nA,Taxi-v3,1\n", "Taxi-v3")
