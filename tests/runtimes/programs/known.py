"""Spends known times in three functions, and sleeps known times in two. After each round it prints the
time and the totals that it has measured. With the argument `allocate` it makes garbage all the while."""

import json
import random
import sys
import time

totals = dict.fromkeys(["parse", "render", "compress", "await_reply", "await_disk"], 0.0)
allocates = "allocate" in sys.argv


def burn(name, seconds):
    start = time.thread_time()
    end = start + seconds * random.uniform(0.5, 1.5)
    while time.thread_time() < end:
        if allocates:
            cycles = [[] for _ in range(500)]
            for cycle in cycles:
                cycle.append(cycles)
        else:
            for number in range(2000):
                number *= number
    totals[name] += time.thread_time() - start


def waited_for_cpu():
    with open("/proc/thread-self/schedstat") as numbers:
        return int(numbers.read().split()[1]) / 1e9


def own_clock():
    """It stands still while the thread waits for a CPU, which it may do between any two readings."""
    while True:
        waited, now = waited_for_cpu(), time.monotonic()
        if waited == waited_for_cpu():
            return now - waited


def rest(name, seconds):
    start = own_clock()
    time.sleep(seconds * random.uniform(0.5, 1.5))
    totals[name] += own_clock() - start


def parse():
    burn("parse", 0.05)


def render():
    burn("render", 0.03)


def compress():
    burn("compress", 0.02)


def await_reply():
    rest("await_reply", 0.06)


def await_disk():
    rest("await_disk", 0.02)


def main():
    while True:
        parse()
        await_reply()
        render()
        await_disk()
        compress()
        print(json.dumps([time.time(), totals]), flush=True)


main()
