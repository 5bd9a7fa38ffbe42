"""A table gives the same dataset however it was saved, or a message with the place and the remedy."""

import gzip
import io
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from table_files import imported, lines

import fractile
from fractile.cli.main import main
from fractile.offline.datasets.hdf5_writer import Field, write_episode_groups

CLEAN = """episode,day,price,region,open,action,reward
1,0,1250.5,north,true,order_10,-1.5
1,1,3,south,false,order_2,2
2,0,4.25,NA,true,order_2,0.25
2,1,5,north,true,order_2,1
2,2,6,north,false,wait,3
"""
HEADER, *ROWS = CLEAN.splitlines()
FRAME = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False)
EXPECTED = [
    ([[0, 1, 1250.5, 1], [1, 0, 3, 2], [1, 0, 3, 2]], [1, 0], [-1.5, 2], [False, True], [False, False]),
    (
        [[0, 1, 4.25, 0], [1, 1, 5, 1], [2, 0, 6, 1], [2, 0, 6, 1]],
        [0, 0, 2],
        [0.25, 1, 3],
        [False, False, True],
        [False] * 3,
    ),
]


def with_column(name, values):
    return lines(f"{HEADER},{name}", *(f"{row},{value}" for row, value in zip(ROWS, values)))


def test_it_says_what_it_understood(capsys):
    result, episodes = imported(CLEAN)
    assert episodes == EXPECTED and (result.episodes, result.steps, result.mean_return) == (2, 5, 2.375)
    assert result.columns == {"day": "number", "open": "flag", "price": "number", "region": "category"}
    assert result.actions == {"order_2": 3, "order_10": 1, "wait": 1}
    assert main(["import", "log.csv", "--dataset", "again-v0", "--ignore", "price", "open"]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("2 episodes", "NA, north, south", "60.0%", "mean 2.375"))
    assert "price" not in printed


SAVED = {
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": 'Action log,March\n"Two\nlines"\n\n' + CLEAN,
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": lines(HEADER, "", ROWS[0], ",,,,,,", "  ", *ROWS[1:], ""),
    "case and spaces": lines(HEADER.upper().replace(",", " , "), *(row.replace(",", ", ") for row in ROWS)),
    "money": CLEAN.replace("1250.5", '"$1,250.50"').replace("-1.5", "(1.5)").replace("0.25", "25%"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "NO"),
    "interleaved": lines(HEADER, *(ROWS[index] for index in (2, 0, 3, 1, 4))),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "index": FRAME.to_csv(),
    "columns in another order": FRAME[FRAME.columns[::-1]].to_csv(index=False),
    "frame": FRAME.astype({"region": "category"}).set_axis(range(5, 0, -1)),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_usual_form_gives_the_same_dataset(form):
    assert imported(SAVED[form])[1] == EXPECTED


def test_parquet_and_gzip_do_too():
    assert (
        imported(FRAME.to_parquet(), "log.parquet")[1]
        == imported(gzip.compress(CLEAN.encode()), "log.csv.gz")[1]
        == EXPECTED
    )


def test_parquet_under_any_name_and_in_a_folder_does_too():
    Path("parts").mkdir()
    FRAME[:2].to_parquet("parts/part-0.parquet"), FRAME[2:].to_parquet("parts/part-1.parquet")
    assert imported(FRAME.to_parquet(), "log.parquet.gzip")[1] == imported("parts", None)[1] == EXPECTED


def test_a_workbook_does_too_with_a_title_a_sheet_of_notes_and_a_number_typed_as_text():
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame({"note": ["hello"], "by": ["us"]}).to_excel(book, sheet_name="Notes")
        FRAME.assign(price=["1,250.50", 3, 4.25, 5, 6]).to_excel(book, sheet_name="Log", index=False, startrow=2)
        book.sheets["Log"]["A1"] = "March"
    assert imported("log.xlsx", None)[1] == EXPECTED
    with pd.ExcelWriter("log.xlsx", mode="a") as book:
        FRAME.to_excel(book, sheet_name="April")
    with pytest.raises(fractile.FractileError, match=r"'Log' and 'April'.*both hold"):
        imported("log.xlsx", None)


def test_windows_1252_does_too_once_it_is_named():
    result, episodes = imported(CLEAN.replace("south", "süd").encode("cp1252"), encoding="windows-1252")
    assert episodes == EXPECTED and "süd" in str(result)


DATES = [f"2024-01-0{day}" for day in (1, 2, 1, 2, 3)]
UNCLEAR = {
    "unsorted": (lines(HEADER, *ROWS[::-1]), "row 6, column 'day'.*--order day", {"order": "day"}),
    "date": (with_column("when", DATES), "row 2, column 'when'.*a date.*--order when", {"order": "when"}),
    "id": (with_column("order_id", range(5)), "row 2, column 'order_id'.*--ignore order_id", {"ignore": "order_id"}),
    "end": (with_column("done", (0, 1, 0, 0, 1)), "column 'done'.*--terminated done", {"terminated": "done"}),
    "spaced": (with_column("my id", range(5)), "row 2, column 'my id'.*--ignore 'my id'", {"ignore": ["MY ID"]}),
    "timeout": (with_column("timeout", [0] * 5), "column 'timeout'.*--truncated timeout", {"truncated": "timeout"}),
    "missing": (CLEAN + "\n3,0,1,west,true,wait,\n", "row 8, column 'reward'.*--drop-inc", {"drop_incomplete": True}),
    "day-first dates": (
        lines(
            f"{HEADER},when",
            *(
                f"{ROWS[row]},{['1.12.2023', '30.1.2024', '2.2.2024'][day]}"
                for row, day in ((1, 1), (0, 0), (2, 0), (3, 1), (4, 2))
            ),
        ),
        "column 'day'.*goes back",
        {"order": "when"},
    ),
    "renamed": (CLEAN.replace("reward", "profit"), "no column 'reward'.*--reward", {"reward": "Profit"}),
    "no episode": (CLEAN.replace("episode", "run"), "--episode", {"episode": "run"}),
    "comma": (
        CLEAN.replace(",", "\t")
        .replace("1250.5", "1250,500")
        .replace("4.25", "4,250")
        .replace("-1.5", "-1,500")
        .replace("0.25", "0,250"),
        None,
        {},
    ),
}


@pytest.mark.parametrize("fault", UNCLEAR)
def test_what_is_unclear_is_named_with_the_flag_that_settles_it(fault, datasets):
    content, message, settling = UNCLEAR[fault]
    if message:
        with pytest.raises(fractile.FractileError, match=message):
            imported(content)
        assert not list(datasets.iterdir())
    assert imported(content, **settling)[1] == EXPECTED


def test_a_number_that_reads_both_ways_needs_its_mark():
    content = "episode;x;action;reward\n1;1;a;2\n1;1,250;b;3\n"
    with pytest.raises(fractile.FractileError, match=r"row 3, column 'x'.*--decimal"):
        imported(content)
    assert [imported(content, decimal=mark)[1][0][0][1] for mark in ".,"] == [[1_250], [1.25]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("4.25", "about 4"), {}, "row 4, column 'price': 'about 4' is not a number"),
        (CLEAN.replace("6,north", "6,North"), {}, "row 6, column 'region'.*--categories region"),
        (CLEAN + "Total,4.75\n", {}, "row 7: the header has 7 cells, and this row 2"),
        (CLEAN + ROWS[-1], {"order": "day"}, "row 7, column 'day': row 6"),
        (CLEAN.replace("open", "Day"), {}, "two columns called 'Day'"),
        (CLEAN.replace("north", "nörd").encode("latin-1"), {}, "not UTF-8.*--encoding.*cp1252"),
        (CLEAN, {"encoding": "klingon"}, "no encoding"),
        (CLEAN.replace("4.25", '"4.25').replace("6,north", '6,"a,b"'), {}, "row 4.*quote"),
        (FRAME.assign(reward=-np.inf), {"drop_incomplete": True}, "column 'reward': it is infinite"),
        (with_column("terminated", (1, 0, 0, 0, 1)), {}, "row 2, column 'terminated'.*row 3 goes on"),
        (with_column("terminated", (0, 1, 0, 0, 2)), {}, "row 6, column 'terminated'.*not true"),
        (with_column("when", ["1/2/24", "2/1/24", "1/2/24", "2/1/24", "3/3/24"]), {"order": "when"}, "no clear order"),
        (CLEAN, {"ignore": ["prize"]}, "Did you mean price"),
        (with_column("when", DATES[::-1]), {"ignore": "when"}, "row 3, column 'when'.*goes back.*--order none"),
        (CLEAN.replace("2,2,6", "2,3,6"), {}, "row 6, column 'day': it jumps from 1 to 3"),
        (CLEAN.replace("\n2,", "\nm2,").replace("m2,2", "M2,2"), {}, "row 6, column 'episode': 'M2' is written"),
        (HEADER + "\n", {}, "has no rows"),
        ("", {}, "has no header"),
        (3, {}, "Give the path"),
    ],
)
def test_a_fault_is_named(content, options, message):
    with pytest.raises(fractile.FractileError, match=message):
        imported(content, **options)


def test_ids_are_known_by_their_values_too():
    frame = pd.DataFrame({"episode": np.arange(200) // 2, "x": 0.5, "action": [0, 5] * 100, "reward": 1})
    for values in (np.arange(200) + 7, [f"c{row // 2}" for row in range(200)], 1_700_000_000 + 60 * np.arange(200)):
        with pytest.raises(fractile.FractileError, match="--ignore extra"):
            imported(frame.assign(extra=values))
    assert imported(frame.assign(extra=np.arange(200)), numbers="extra")[0].actions == {0: 100, 5: 100}


def test_episodes_end_as_the_columns_say():
    result, (_, unfinished) = imported(with_column("terminated", (0, 1, 0, 0, 0)))
    assert unfinished == (EXPECTED[1][0][:3], [0, 0], [0.25, 1], [False, False], [False, True])
    assert result.mean_return == (-1.5 + 0.25) / 2 + (2 + 1) / 2 + 3 / 2 and "do not terminate" in str(result)
    assert imported(with_column("terminated", (0, 1, 0, 0, 1)), ignore="episode")[1] == EXPECTED
    assert imported(CLEAN, episode="none", ignore="episode")[0].episodes == 5


@pytest.mark.parametrize("count", [1, 32, 33, 2_500])
def test_hdf5_reads_the_groups_as_if_it_had_written_them(count, monkeypatch):
    monkeypatch.setattr("fractile.offline.datasets.hdf5_writer._CHUNK", 1_000)
    lengths = 1 + np.arange(count) % 3
    data = np.random.default_rng(0).normal(size=(lengths.sum(), 2)).astype(np.float32)
    write_episode_groups(
        Path("a.hdf5"), {"values": Field(data, lengths), "flags": Field(data[:, 0] > 0, lengths)}, lengths
    )
    with h5py.File("a.hdf5", "a") as file:
        file["episode_10x/values"] = data[:1]  # It can be added to.
    with h5py.File("a.hdf5") as file:
        assert len(file) == count + 1
        for index, own in enumerate(np.split(data, np.cumsum(lengths)[:-1])):
            group = file[f"episode_{index}"]
            assert np.array_equal(group["values"], own) and group.attrs["total_steps"] == len(own)
        assert group["flags"].dtype == bool and np.array_equal(group["flags"], own[:, 0] > 0)


def test_a_cost_is_a_negative_reward():
    content = CLEAN.replace("reward", "Cost").replace("-1.5", "1.5")
    with pytest.warns(UserWarning, match="--cost"):
        assert imported(content, reward="cost")[0].mean_return == 3.875
    assert imported(content, cost="cost")[0].mean_return == -3.875
