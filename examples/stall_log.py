"""Writes stall.csv: 60,000 days of the flower stall, whose keeper mostly fills it to one crate.

python examples/stall_log.py
"""

import csv
import random
from pathlib import Path

from stock_keeping import DAYS, ROOM, Stall


def main(seasons=6_000):
    stall, keeper = Stall(), random.Random(0)
    with Path("stall.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["season", "day", "crates", "order", "profit"])
        for season in range(seasons):
            obs, _ = stall.reset(seed=season)
            for _ in range(DAYS):
                order = keeper.randint(0, ROOM) if keeper.random() < 0.5 else 1
                following, profit, *_ = stall.step(order)
                table.writerow([season, obs["day"], obs["crates"], Stall.action_names[order], profit])
                obs = following


if __name__ == "__main__":
    main()
