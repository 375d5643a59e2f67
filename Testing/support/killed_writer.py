"""Run a refit or an analysis in a forked child for each seed, and kill it at a random file operation of its write.

Usage: python -m Testing.support.killed_writer RESULT STUDY OUTPUT_DIRECTORY COUNT
"""

import os
import random
import shutil
import signal
import sys
from pathlib import Path

import ECONIBLib.outputs.pdf.report
import ECONIBLib.pipeline.analyze

FILE_EVENTS = {"os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir", "os.chmod", "shutil.copyfile", "open"}


def write_until_killed(directory, study, seed):
    """Even seeds die at a random operation; odd ones at a random rename, of which the swap has three."""
    generator = random.Random(seed)
    events, remaining_count = (
        ({"os.rename"}, generator.randint(1, 3)) if seed % 2 else (FILE_EVENTS, generator.randint(1, 70))
    )

    def count_event(event, arguments):
        nonlocal remaining_count
        if event in events and str(directory.parent) in str(arguments[0]):
            remaining_count -= 1
            if not remaining_count:
                os.kill(os.getpid(), signal.SIGKILL)

    def start_counting(step):
        if step.startswith("Writing"):
            sys.addaudithook(count_event)

    if seed % 5 == 4:
        ECONIBLib.analyze(study, directory, progress=start_counting, model="tofts", region="tumor")
    else:
        ECONIBLib.refit(directory, progress=start_counting, model="tofts", region="tumor")


if __name__ == "__main__":
    result, study, output_directory = map(Path, sys.argv[1:4])
    for seed in range(int(sys.argv[4])):
        directory = shutil.copytree(result, output_directory / str(seed) / "out")
        if not (pid := os.fork()):
            write_until_killed(directory, study, seed)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
