"""Times sb3-contrib, Tianshou and fractile in turn on the workloads of `fractile bench`. Keep the machine quiet.

python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers.txt
python benchmarks/peers.py PEERS/bin/python [WORKLOAD...]
"""

import argparse
import json
import subprocess
from pathlib import Path

from fractile.bench.measure import measured_in_new_process
from fractile.bench.workloads import WORKLOADS, workload_settings


def peer_rate(python, peer, settings, seconds):
    """The better of one thread and two."""
    script = Path(__file__).with_name("peer_rate.py")
    commands = ([python, script, peer, threads, str(seconds), json.dumps(settings)] for threads in "12")
    return round(max(float(subprocess.check_output(command).split()[-1]) for command in commands), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="The Python that has the peers.")
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    for name in arguments.workloads or WORKLOADS:
        settings = workload_settings(name)
        peers = ("sb3-contrib", "tianshou") if settings["agent"] == "qrdqn" else ("tianshou",)
        rates = {peer: peer_rate(arguments.python, peer, settings, arguments.seconds) for peer in peers}
        ours = measured_in_new_process(settings, arguments.seconds)
        print(
            json.dumps(
                {"workload": name} | rates | ours | {"ratio": round(ours["steps_per_second"] / max(rates.values()), 2)}
            )
        )
