"""What a worker finds before any cell starts, and how that sizes the jobs."""

import pytest

from fractile.sweeps.grid import Cell
from fractile.sweeps.jobs import Job
from fractile.sweeps.progress_files import ProgressFiles, new_progress_files
from fractile.sweeps.status import Needs, Status
from fractile.sweeps.sweep import _training_jobs

POLE = {"env": "CartPole-v1", "steps": 100}


def test_a_folder_of_other_files_is_refused_for_its_own_seed_alone(tmp_path):
    (tmp_path / "second").mkdir()
    (tmp_path / "second" / "notes.txt").write_text("mine")
    with new_progress_files(tmp_path) as progress_files:
        first, second = Job("check", [Cell("first", POLE), Cell("second", POLE | {"seed": 1})], progress_files).run()
    assert (first.state, first.steps, first.needs.compiled, second.state) == ("waiting", 100, False, "refused")
    assert "holds other files" in second.error
    assert [entry.name for entry in tmp_path.iterdir()] == ["second"]


def test_a_worker_without_the_shared_storage_says_so(tmp_path):
    [status] = Job("check", [Cell("first", POLE)], ProgressFiles(tmp_path / "elsewhere" / ".progress")).run()
    assert status.state == "refused" and "every node" in status.error


@pytest.mark.parametrize(
    ("needs", "sizes"), [(Needs(1, 99, True), [3, 1]), (Needs(20, 99, True), [2, 2]), (Needs(1, 99, False), [1] * 4)]
)
def test_seeds_are_vectorised_only_on_jax_environments_and_within_memory(tmp_path, needs, sizes):
    statuses = {name: Status(name, "skipped" if name == "c" else "waiting", needs=needs) for name in "abcde"}
    jobs = list(_training_jobs([Cell(name, {}) for name in statuses], statuses, ProgressFiles(tmp_path), vectorize=3))
    assert [len(job.cells) for job in jobs] == sizes
    assert [cell.name for job in jobs for cell in job.cells] == list("abde")


def test_a_cell_with_minutes_has_no_step_count_to_show_and_is_not_vectorised(tmp_path):
    with new_progress_files(tmp_path) as progress_files:
        cell = Cell("first", {"env": "MinAtar/Breakout-v0", "minutes": 1, "steps": 1_000})
        [status] = Job("check", [cell], progress_files).run()
    assert (status.state, status.steps, status.needs.compiled) == ("waiting", 0, False)
