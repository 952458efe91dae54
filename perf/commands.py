"""Time the commands, from the start of the process to its end."""

import re
import subprocess
import sys
import time

from perf import files
from perf.measure import format_duration, make_uncached_environment, print_table_row

# {a|b} is a for the small job and b for the large one, @name is a file of perf.files, and @out a new path.
_FLAGSHIP = "lrp heavy_ball kappa=2:1000:{10|32}:log beta=0:0.99:{10|32} start=-5:5:{10|256}"
_TRAINING = "logistic optax.adam learning_rate=1e-3:1:{4|256}:log seed=0,1,2,3 batch_size=8 --max-iter 1000"
_TUNINGS = "heavy_ball kappa=25 step_scale=0.01:3.99:{8|SIDE} beta=0.01:0.99:{8|SIDE}"
COMMANDS = {
    "--help": "--help",
    "list": "list",
    "scan": f"scan {_FLAGSHIP}",
    "scan --no-check": f"scan {_FLAGSHIP} --no-check",
    "scan --out": f"scan {_FLAGSHIP} --out @out",
    "scan --configs": "scan lrp heavy_ball step=polyak --configs @configs.csv --max-iter 4096",
    "scan data=": "scan logistic heavy_ball data=@data.csv l2=0.01,0.1 beta=0:0.9:4 --max-iter 100 --no-check",
    "scan step=silver": "scan quadratic gd step=silver kappa=2:1000:{10|256}:log start_0=-5:5:{100|256}",
    "scan svrg": "scan logistic svrg l2=0.01:0.1:{2|16}:log seed=0:31:32",
    "scan --metric --goal": f"scan {_TRAINING} --metric perf/commands.py:compute_norm --goal gap<0.01",
    "trace": "trace lrp heavy_ball start=-5:5:{2|5000} --steps 200 --out @out.parquet",
    "crosscheck": "crosscheck lrp heavy_ball start=-5:5:{1000|20000}",
    "strip": "strip lrp heavy_ball --resolution {1001|1000001}",
    "strip --exact": "strip lrp heavy_ball kappa={25|100} --exact --budget 20000",
    "boundary": "boundary lrp heavy_ball --along beta --within 0:0.9 kappa=10:1000:{8|64}:log start=-5:5:{101|501}",
    "bifurcation": "bifurcation lrp heavy_ball start=3.3 beta=0:0.99:{100|20000} --out @out.parquet",
    "benchmark": "benchmark quadratic heavy_ball dim=20 kappa={100|100:1000:8:log} --out @out",
    "worst_case": f"worst_case {_TUNINGS.replace('SIDE', '256')}",
    "worst_case --rates": f"worst_case {_TUNINGS.replace('SIDE', '64')} --rates",
    "counterexample": "counterexample heavy_ball kappa={25|10000}",
    "report": "report @result --out @out",
}


def compute_norm(w):
    """The metric of the training command."""
    return (w @ w) ** 0.5


def make_arguments(command, size):
    def resolve_path(match):
        return (
            files.make_output_path() + match[1][3:]
            if match[1].startswith("out")
            else files.get_or_create_file(match[1], size)
        )

    chosen = re.sub(r"\{(.*?)\|(.*?)\}", r"\2" if size == "large" else r"\1", COMMANDS[command])
    return [re.sub(r"@(.+)", resolve_path, word) for word in chosen.split()]


def _time_command(command, size, cache):
    line = [sys.executable, "-m", "momentumscan", *make_arguments(command, size)]
    start_time = time.perf_counter()
    if (
        process := subprocess.run(
            line, env=make_uncached_environment(XDG_CACHE_HOME=cache), capture_output=True, text=True
        )
    ).returncode:
        raise SystemExit(f"{command} failed: {process.stderr}")
    return format_duration(time.perf_counter() - start_time)


def time_commands(commands=COMMANDS):
    print("\nCommands\n")
    print_table_row("Command", "Small", "Again, with its cache", "Large")
    print_table_row("---", *["--:"] * 3)
    for command in commands:
        cache, grows = files.make_output_path(), re.search("[{@]", COMMANDS[command])
        small, again = (_time_command(command, "small", cache) for _ in range(2))
        print_table_row(
            f"`{command}`", small, again, _time_command(command, "large", files.make_output_path()) if grows else ""
        )
