"""Incidents in real programs, and controls in which nothing is wrong.

Usage: main.py [GLOB...], for the drills of these names.
"""

import fnmatch
import os
import queue
import sys
import threading
import time

import controls
import incidents
import stalls
from programs import go_program
from stage import Stage
from support import Lab, passes

CPUS = sorted(os.sched_getaffinity(0))
SIDE_BY_SIDE = 3 * len(CPUS)


def play_all(drills, lanes):
    """Each lane is a list of CPUs, and takes one drill after another. One exporter watches them all."""
    waiting, results = queue.SimpleQueue(), []
    for drill in drills:
        waiting.put(drill)
    with Lab() as lab:
        exporter = lab.exporter("{}", "--collector.all")

        def play(name, drill, cpus):
            return passes(name, lambda cleanup: drill(cleanup.enter_context(Stage(lab, exporter, name, cpus))))

        def take_turns(cpus):
            while not waiting.empty():
                results.append(play(*waiting.get_nowait(), cpus))

        threads = [threading.Thread(target=take_turns, args=(cpus,)) for cpus in lanes[: len(drills)]]
        for thread in threads:
            thread.start()
            time.sleep(1)  # so that they don't all set up at once
        for thread in threads:
            thread.join()
    return results


def main():
    drills = [
        (name.removeprefix("test_"), drill)
        for module in (controls, incidents, stalls)
        for name, drill in vars(module).items()
        if any(fnmatch.fnmatch(name, f"test_{pattern}") for pattern in sys.argv[1:] or ["*"])
    ]
    go_program("offers")
    go_program("vault")
    heavy = [drill for drill in drills if hasattr(drill[1], "disturbs_others")]
    alone = [drill for drill in drills if hasattr(drill[1], "loads_the_disk")]
    results = play_all([drill for drill in drills if drill not in heavy + alone], [CPUS] * SIDE_BY_SIDE)
    results += play_all(heavy, [[cpu] for cpu in CPUS])
    results += play_all(alone, [CPUS])
    print(f"{sum(results)} of {len(drills)} drills passed")
    sys.exit(0 if drills and sum(results) == len(drills) else 1)


main()
