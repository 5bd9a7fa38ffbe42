"""Times sb3-contrib, Tianshou, Dopamine and fractile in turn on the workloads of `fractile bench`, for docs/speed.md.
Keep the machine quiet.

python -m venv TORCH && TORCH/bin/pip install -r benchmarks/peers/peers.txt
uv venv DOPAMINE && uv pip install --python DOPAMINE -r benchmarks/peers/dopamine.txt
python -m benchmarks.peers.rates TORCH/bin/python DOPAMINE/bin/python [WORKLOAD...]
"""

import argparse
import json
import subprocess
from pathlib import Path

from benchmarks.pages import read_results, record_result, write_table
from fractile.bench.measure import measured_in_new_process
from fractile.bench.workloads import WORKLOADS, workload_settings

AGENTS = {"sb3-contrib": ("qrdqn",), "Tianshou": ("qrdqn", "iqn", "fqf"), "Dopamine": ("qrdqn", "iqn")}


def peer_rate(peer, settings, arguments):
    """A PyTorch peer gets the better of one thread and two."""
    here = Path(__file__).parent
    commands = [[arguments.torch, here / "peer_rate.py", peer.lower(), threads] for threads in "12"]
    commands = [[arguments.dopamine, here / "dopamine_rate.py"]] if peer == "Dopamine" else commands
    outputs = (subprocess.check_output([*own, str(arguments.seconds), json.dumps(settings)]) for own in commands)
    return round(max(float(output.split()[-1]) for output in outputs), 1)


def table_row(result):
    rates = (f"{result[name]:,.0f}" if name in result else "" for name in (*AGENTS, "fractile"))
    ratio = result["fractile"] / max(result.get(peer, 0) for peer in AGENTS)
    return f"`{result['workload']}`", *rates, f"**{ratio:.1f}**"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("torch", help="The Python that has sb3-contrib and Tianshou.")
    parser.add_argument("dopamine", help="The Python that has Dopamine.")
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    for name in arguments.workloads or WORKLOADS:
        settings = workload_settings(name)
        rates = {peer: peer_rate(peer, settings, arguments) for peer in AGENTS if settings["agent"] in AGENTS[peer]}
        rates["fractile"] = measured_in_new_process(settings, arguments.seconds)["steps_per_second"]
        record_result("peers", ["workload"], {"workload": name} | rates)
    results = sorted(read_results("peers"), key=lambda result: list(WORKLOADS).index(result["workload"]))
    write_table("speed.md", "peers", ("Workload", *AGENTS, "fractile", "Ratio"), map(table_row, results))
