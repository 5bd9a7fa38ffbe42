"""Times sb3-contrib, Tianshou, Dopamine and fractile in turn on the workloads of `fractile bench`.
Keep the machine quiet.

python -m venv TORCH && TORCH/bin/pip install -r benchmarks/peers/peers.txt
uv venv DOPAMINE && uv pip install --python DOPAMINE -r benchmarks/peers/dopamine.txt
python -m benchmarks.peers.rates TORCH/bin/python DOPAMINE/bin/python NEWEST/bin/python [WORKLOAD...]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.pages import read_results, record_result, write_table
from fractile.bench.workloads import WORKLOADS, workload_settings

AGENTS = {"sb3-contrib": ("qrdqn",), "Tianshou": ("qrdqn", "iqn", "fqf"), "Dopamine": ("qrdqn", "iqn")}


def peer_rate(peer, settings, arguments):
    """A PyTorch peer gets the better of one thread and two."""
    here = Path(__file__).parent
    commands = [[arguments.torch, here / "peer_rate.py", peer.lower(), threads] for threads in "12"]
    commands = [[arguments.dopamine, here / "dopamine_rate.py"]] if peer == "Dopamine" else commands
    outputs = (subprocess.check_output([*own, str(arguments.seconds), json.dumps(settings)]) for own in commands)
    return round(max(float(output.split()[-1]) for output in outputs), 1)


def own_rate(python, name, seconds, *options):
    command = [python, "-m", "fractile", "bench", name, "--seconds", str(seconds), "--json", *options]
    return json.loads(subprocess.check_output(command))["steps_per_second"]


def table_rows(result):
    fastest = max(result.get(peer, 0) for peer in AGENTS)
    for title, key in ((f"`{result['workload']}`", "fractile"), ("The same, without `overlap`", "waiting")):
        if key in result:
            peers = (f"{result[peer]:,.0f}" if peer in result and key == "fractile" else "" for peer in AGENTS)
            yield title, *peers, *(f"{rate:,.0f} (**{rate / fastest:.1f}**)" for rate in result[key])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("torch", help="The Python that has sb3-contrib and Tianshou.")
    parser.add_argument("dopamine", help="The Python that has Dopamine.")
    parser.add_argument("newest", help="A Python that has fractile with JAX 0.12. This one has JAX 0.10.")
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    for name in arguments.workloads or WORKLOADS:
        settings = workload_settings(name)
        rates = {peer: peer_rate(peer, settings, arguments) for peer in AGENTS if settings["agent"] in AGENTS[peer]}
        pythons = sys.executable, arguments.newest
        rates["fractile"] = [own_rate(python, name, arguments.seconds) for python in pythons]
        if settings["overlap"]:
            rates["waiting"] = [own_rate(own, name, arguments.seconds, "--set", "overlap=false") for own in pythons]
        record_result("peers", ["workload"], {"workload": name} | rates)
    results = sorted(read_results("peers"), key=lambda result: list(WORKLOADS).index(result["workload"]))
    header = "Workload", *AGENTS, "fractile on JAX 0.10", "On JAX 0.12"
    write_table("speed.md", "peers", header, [row for result in results for row in table_rows(result)])
