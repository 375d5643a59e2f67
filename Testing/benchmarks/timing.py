"""Wall time and peak memory."""

import subprocess
import time

from Testing.support.command import COMMAND, ENVIRONMENT, build_arguments

# A small process in between, since a child's peak memory starts at that of its parent.
MEASURING_SCRIPT = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024e-9)"""


def measure_seconds(function, repeats=1):
    """Return the minimum wall time in s of `repeats` calls of `function`."""
    durations_s = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start)
    return min(durations_s)


def measure_command(*arguments, repeats=1, **options):
    """Return the wall time in s, and the peak memory in GB, of an `econib` process."""
    command_line = [COMMAND[0], "-c", MEASURING_SCRIPT, *COMMAND, *build_arguments(*arguments, **options)]
    return min(
        tuple(map(float, subprocess.check_output(command_line, env=ENVIRONMENT).split())) for _ in range(repeats)
    )
