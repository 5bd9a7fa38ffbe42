"""From runs to the page."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from fractile.config.settings.flat import cleaned
from fractile.envs.sources import open_source, stored_env, stored_wrappers
from fractile.errors import FractileError, Location, import_extra, printable, warn
from fractile.reports.page.against import against
from fractile.reports.page.comparison import MAX_CHARTED_ENVIRONMENTS, Comparison, comparison
from fractile.reports.page.details import Play, details
from fractile.reports.page.limits import limits_of
from fractile.reports.page.logs import from_logs
from fractile.reports.page.trade import trade
from fractile.reports.plots.style import COLOURS, counted, number_text
from fractile.reports.reading.baselines import Baseline, Baselines
from fractile.reports.reading.records import Record, by_environment, read_records, setting_text
from fractile.system.outputs import replacing
from fractile.training.evaluation.evaluate import EnvChoice

MAX_DETAILED_RUNS = 8


def write_report(
    runs: Sequence[Location], path: Path, baseline: Location | None, play: Play, dataset: str = ""
) -> None:
    """What the page leaves out, it says, and so does a warning."""
    jinja2 = import_extra("jinja2", "report", "A report")
    records, unread = read_records(runs)
    notes = [f"A run is left out. {problem}" for problem in unread]
    environments = by_environment(records)
    published = _published(Baselines(baseline), environments, play, notes) if baseline else {}
    if play.where.env:  # A mistake in it stops the command, where a run that it does not fit only loses a section.
        open_source(play.where.env, play.where.kwargs, copies=False).close()
    for note in notes:
        warn(note)

    comparisons = [
        comparison(title, share, published.get(title, []), charted=place < MAX_CHARTED_ENVIRONMENTS)
        for place, (title, share) in enumerate(environments.items())
    ]
    some_need_env = any(map(_needs_env, records))
    plays = {record: _play_for(record, play, some_need_env) for record in _to_detail(comparisons)}
    detailed = [details(record, own) for record, own in plays.items()]
    trades = [trade(_one_of_each_group(shown, plays)) for shown in comparisons]
    logs = {
        record: from_logs(record, own, name) for record, own in plays.items() if (name := dataset or record.own_logs)
    }
    rivals = {
        record: against(record, own)
        for record, own in plays.items()
        if own.against is not None and (record not in logs or own.where.env or record.settings.run.env)
    }
    for record, rival in rivals.items():
        if rival.left_out:
            warn(f"The comparison of {record.name} is left out. {rival.left_out}")
    for record, shown_logs in logs.items():
        if shown_logs.left_out:
            warn(f"The estimate of {record.name} is left out. {shown_logs.left_out}")
    for run in detailed:
        for reason in dict.fromkeys(filter(None, (shown.left_out for shown in run.predictions))):
            warn(f"The predictions of {run.record.name} are left out. {reason}")

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fractile.reports.page", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "duration": _duration, "number": number_text}
    templates.filters |= {"printable": printable, "setting": setting_text}
    page = templates.get_template("report.html").render(
        records=records,
        comparisons=comparisons,
        detailed=detailed,
        trades=trades,
        limits=[shown for record, own in plays.items() if (shown := limits_of(record, own))],
        logs=logs,
        rivals=rivals,
        anchors={run.record: f"run-{number}" for number, run in enumerate(detailed, 1)},
        notes=notes,
        colours=COLOURS,
        version=metadata.version("fractile"),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))  # A folder's name need not be valid Unicode.


def _published(
    baselines: Baselines, environments: dict[str, list[Record]], play: Play, notes: list[str]
) -> dict[str, list[Baseline]]:
    ids = {title: share[0].settings.run.env or play.where.env or "" for title, share in environments.items()}
    published = {title: baselines.of(env) for title, env in ids.items()}
    if unmatched := [env for title, env in ids.items() if not published[title]]:
        notes.append(baselines.nothing_for(unmatched))
    return published


def _play_for(record: Record, play: Play, some_need_env: bool) -> Play:
    """The flags are for the runs that need them. Where they name all of a run's wrappers, it gets just its own."""
    if some_need_env and not _needs_env(record):
        return replace(play, where=EnvChoice())
    own, given = record.settings.run.wrappers, play.where.wrappers
    if given and record.settings.run.env and set(own) <= set(cleaned({"wrappers": given})["wrappers"]):
        return replace(play, where=replace(play.where, wrappers=own))
    return play


def _one_of_each_group(shown: Comparison, plays: dict[Record, Play]) -> list[tuple[str, Record, Play]]:
    firsts = [(group, group.records[0]) for group in shown.groups if group.records[0] in plays]
    return [
        (group.label + f", seed {record.settings.run.seed}" * (len(group.records) > 1), record, plays[record])
        for group, record in firsts
    ]


def _needs_env(record: Record) -> bool:
    try:
        stored_env(record.settings.run.env)
        stored_wrappers(record.settings.run.wrappers)
    except FractileError:
        return True
    return False


def _to_detail(comparisons: Sequence[Comparison]) -> list[Record]:
    """In turn from each environment and each group, so that few runs show as much as they can."""

    def in_turn(lists: Sequence[Sequence[Record]]) -> list[Record]:
        return [record for turn in itertools.zip_longest(*lists) for record in turn if record]

    ordered = in_turn([in_turn([group.records for group in shown.groups]) for shown in comparisons])
    return sorted(ordered[:MAX_DETAILED_RUNS], key=lambda record: record.name)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"
