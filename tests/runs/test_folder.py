"""Folders that are damaged, busy, a stranger's, or no run at all."""

import json
import os
import shutil

import pytest
from hardy import FIXTURES, checkpoint_file, contents, copy_of, manifest

import fractile
from fractile import FractileError
from fractile.training.storage import checkpoint
from fractile.training.storage.checkpoint import Checkpoint, write_checkpoint
from fractile.training.storage.folder import RunFolder
from fractile.training.storage.logs import Logs, read_rows


@pytest.fixture
def run(tmp_path):
    return copy_of(FIXTURES / "pole", tmp_path)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize("files", [["thesis.tex"], ["config.toml", "metrics.jsonl"], ["run.json", "config.toml"]])
def test_a_folder_that_is_not_a_run_is_never_written_to(files, tmp_path):
    for name in files:
        (tmp_path / name).write_text('{"status": "mine"}')
    with pytest.raises(FractileError, match="is not a run"):
        fractile.train("CartPole-v1", out=tmp_path)
    with pytest.raises(FractileError, match="is a file"):
        fractile.train("CartPole-v1", out=tmp_path / files[0])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(files, '{"status": "mine"}')


def test_a_folder_in_use_is_refused_and_can_still_be_loaded(run):
    with RunFolder(run).locked():
        with pytest.raises(FractileError, match="Another process is training"):
            fractile.train(out=run, steps=100)
        assert fractile.load(run)._record.step == 48
    assert contents(run) == contents(FIXTURES / "pole")


DAMAGE = {
    "half": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "zeros": lambda content: bytes(len(content)),
    "one bit": lambda content: content[:-2] + bytes([content[-2] ^ 1]) + content[-1:],
    "longer": lambda content: content + b"x",
    "missing": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["run.json", "checkpoint.json", "policy-active"])
def test_a_damaged_file_is_named_and_nothing_is_overwritten(name, damage, run):
    path = run / name if "." in name else checkpoint_file(run, name)
    if DAMAGE[damage]:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(FractileError, match=name.partition(".")[0]):
        fractile.load(run)
    if "." in name and (name, damage) != ("checkpoint.json", "missing"):
        before = contents(run)
        with pytest.raises(FractileError, match=r"damaged|not a run"):
            fractile.train("CartPole-v1", out=run, steps=100)
        assert contents(run) == before


def test_a_run_that_has_lost_its_manifest_is_not_started_again(run):
    checkpoint_file(run, "counters").parent.rename(run / "checkpoints" / "48")
    (run / "checkpoint.json").unlink()
    with pytest.raises(FractileError, match=r"lost its checkpoint\.json"):
        fractile.train("CartPole-v1", out=run)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("run.json", '"format": 1', '"format": 3', "format 3.*Upgrade"),
        ("checkpoint.json", '"format": 1', '"format": 3', "format 3.*Upgrade"),
        ("config.toml", "\nseed = 0", "\nseed = 0\nmoonshot = 1", "(?s)moonshot.*newer fractile"),
        ("config.toml", "\nquantiles = 3", "\nquantiles = 4", "does not fit the run's settings"),
        ("run.json", '"float32"', '"sponge"', "damaged"),
        ("run.json", "     4\n", '     "4"\n', "damaged"),
        ("run.json", "     4\n", "     -4\n", "damaged"),
        ("checkpoint.json", '"logged_step": 48', '"logged_step": "soon"', "damaged"),
        ("run.json", '"parts": {}', '"parts": {"torso": "Wide"}', "torso = Wide.*fractile.Agent"),
    ],
)
def test_a_newer_or_altered_run_gives_a_plain_error(file, old, new, message, run):
    edit(run / file, old, new)
    with pytest.raises(FractileError, match=message):
        fractile.load(run)


def test_a_replay_that_does_not_fit_its_settings_is_not_restored_in_part(run):
    edit(run / "config.toml", "replay_capacity = 64", "replay_capacity = 16")
    before = contents(run)
    with pytest.raises(FractileError, match=r"replay .* does not fit"):
        fractile.train(out=run, steps=100)
    assert contents(run) == before


@pytest.mark.parametrize("env", ["planted:Env-v0", "GymV26Environment-v0"])
def test_a_module_that_a_run_names_is_never_imported(env, run, monkeypatch):
    (run / "planted.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(run)
    edit(run / "config.toml", "CartPole-v1", env)
    edit(run / "config.toml", 'agent = "ids"', 'agent = "planted:agent"')
    with pytest.raises(FractileError, match=r"never imported.*--env"):
        fractile.evaluate(fractile.load(run))
    with pytest.raises(FractileError, match=r"never imported.*--env"):
        fractile.train(out=run, steps=100)
    assert not (run / "imported").exists()


def test_a_manifest_cannot_point_outside_its_folder(run, tmp_path):
    shutil.move(checkpoint_file(run, "counters").parent, tmp_path / "elsewhere")
    (run / "checkpoint.json").write_text(json.dumps(manifest(run) | {"folder": "../../elsewhere"}))
    with pytest.raises(FractileError, match="Cannot read"):
        fractile.load(run)


def test_a_checkpoint_cut_off_at_any_point_leaves_a_whole_one(run, tmp_path, monkeypatch):
    """Each copy of the folder is what a kill would leave, just before a write reaches the disk."""
    old, copies = Checkpoint(RunFolder(run)), []
    files = [(name, old.read(name)) for name in old.files]
    monkeypatch.setattr(os, "fsync", lambda _: copies.append(shutil.copytree(run, tmp_path / str(len(copies)))))
    write_checkpoint(RunFolder(run), checkpoint.RunStatus(step=64), files)
    steps = []
    for copy in map(RunFolder, copies):
        copy.check_writable()
        checkpoint.remove_uncommitted(copy)
        found = Checkpoint(copy)
        assert [found.read(name).keys() for name in found.files] == [arrays.keys() for _, arrays in files]
        assert len(list(copy.path.glob("checkpoints/*"))) == 1
        steps.append(found.status.step)
    assert steps == [48] * (len(files) + 3) + [64]


def test_loading_follows_a_run_that_replaces_its_checkpoint_meanwhile(run, monkeypatch):
    old, read = Checkpoint(RunFolder(run)), Checkpoint.read
    files = [(name, old.read(name)) for name in old.files]

    def read_too_late(self, *arguments):
        monkeypatch.undo()
        write_checkpoint(RunFolder(run), checkpoint.RunStatus(step=64), files)
        return read(self, *arguments)

    monkeypatch.setattr(Checkpoint, "read", read_too_late)
    assert fractile.load(run)._record.step == 64


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("tail", [b'{"step": 64}\n{"step": 80}\n', b'{"step": 6', b"\0\0\0\n"])
def test_the_log_is_cut_back_to_the_checkpoint(line_end, tail, run):
    folder, log, events = RunFolder(run), run / "metrics.jsonl", next(run.glob("events.*"))
    rows, kept = read_rows(folder), events.read_bytes()
    log.write_bytes(log.read_bytes().replace(b"\n", line_end) + tail)
    events.write_bytes(kept + b"half an event")
    logs = Logs(folder, Checkpoint(folder).status)
    assert events.read_bytes() == kept
    logs.append({"step": 64}, {})
    assert read_rows(folder) == [*rows, {"step": 64}]
