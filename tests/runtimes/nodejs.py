"""node's functions in the profiles."""

import json
import re
import shutil
import time
from collections import Counter
from pathlib import Path

import support
from profiling import PROGRAMS, Bench, Stacks, conda, has_measured_shares, versions

SYSTEMS = Path("/usr/bin/node")
TOP_LEVEL = "(anonymous) (known.js:1)"
FIRST = ("setsid", "sh", "-c", 'echo -20 >/proc/self/autogroup; exec nice -n -20 "$@"', "sh")


def nodes():
    known = versions("18", "20", "22", "24", "25", "26")
    return {"system": SYSTEMS} | {version: conda(f"nodejs={version}") / "bin/node" for version in known}


def newest():
    return conda("nodejs=26") / "bin/node"


def of_main_thread(stacks):
    """All but those that are known to be of the threads that help V8."""
    return Stacks({stack: weight for stack, weight in stacks.items() if "start_thread" not in stack})


def check_running(bench, name, process, since):
    def fits(stacks):
        running = of_main_thread(stacks)
        return (has_measured_shares(running, process, since, ["parse", "render", "compress"])
                and running.share("node::LoadEnvironment", TOP_LEVEL, "main") >= 95 and running.whole() >= 95)

    return of_main_thread(bench.expect(name, since, 2, fits))


def check_sleeping(bench, name, process, since):
    """On a busy machine it also waits for V8's helpers, in any function."""
    def fits(stacks):
        sleeping = stacks.under("node::LoadEnvironment").under("do_futex")
        return (has_measured_shares(sleeping, process, since, ["awaitReply", "awaitDisk"])
                and sleeping.share(TOP_LEVEL, "main", "do_futex") >= 95
                and sleeping.under("awaitReply").share("main", "awaitReply", "rest", "do_futex") >= 95)

    bench.expect_asleep(name, since, fits)


def start_known(cleanup, programs):
    bench = Bench(cleanup)
    processes = {name: bench.start(name, node, PROGRAMS / "known.js", *arguments)
                 for name, (node, *arguments) in programs.items()}
    bench.start_exporter()
    for process in processes.values():
        support.wait_for(lambda: "\n" in process.log.read_text())
    return bench, processes, max(bench.wait_for_function(name, "parse") for name in processes)


def test_node_known_times_in_versions_side_by_side(cleanup):
    bench, processes, since = start_known(cleanup, {name: [node] for name, node in nodes().items()})
    for name, process in processes.items():
        check_running(bench, name, process, since)
        check_sleeping(bench, name, process, since)
    assert support.values(bench.metrics(), "perf_sampled_cpu_seconds_total", 'cgroup="/system"', 'function="count"')


def test_node_known_times_with_heavy_allocation_and_redefinition(cleanup):
    bench, processes, since = start_known(cleanup, {"allocate": [newest(), "allocate"],
                                                    "redefine": [SYSTEMS, "redefine"]})
    running = {name: check_running(bench, name, process, since) for name, process in processes.items()}

    def marks_scavenges(stacks):
        scavenges = of_main_thread(stacks).under("v8::internal::Heap::CollectGarbage")
        return (scavenges.share("[gc]", "v8::internal::Heap::CollectGarbage") > 99
                and scavenges.share("burn", "[gc]") > 80)

    bench.expect("allocate", since, 2, marks_scavenges)
    assert running["redefine"].share("[gc]") < running["allocate"].share("[gc]") / 2


def test_node_names_of_each_kind_in_workers_and_below_libraries(cleanup):
    bench = Bench(cleanup)
    for name, node in nodes().items():
        bench.start(name, node, PROGRAMS / "names.mjs")
    bench.start_exporter()

    def has_all_names(stacks):
        compressing = Stacks({stack: weight for stack, weight in stacks.items()
                              if any(frame.startswith("deflate") for frame in stack)})
        main = compressing.share("serve", "Cart", "total", "crowded", "合計𠮷", "größe", "tools.inferred",
                                 "(anonymous) (names.mjs:13)", "burn", "zlibBufferSync")
        worker = compressing.share("(anonymous) (names.mjs:1)", "inWorker", "burn", "zlibBufferSync")
        return main > 20 and worker > 20 and main + worker >= 95

    since = max(bench.wait_for_function(name, "inWorker") for name in nodes())
    for name in nodes():
        bench.expect(name, since, 1, has_all_names)
        bench.wait_for_function(name, "awaitChild", "off_cpu")


def test_node_functions_that_were_freed_get_no_other_name(cleanup):
    bench = Bench(cleanup)
    bench.start("churn", SYSTEMS, "--expose-gc", "--no-compilation-cache", PROGRAMS / "churn.js")
    bench.start_exporter()
    support.wait_for(lambda: bench.error_count("node", "stale") >= 20)

    def pairs_in(stacks):
        return {match.groups() for stack in stacks
                if (match := re.search(r";outer(\d+);inner(\d+);burn\b", ";".join(stack)))}

    stacks = bench.expect("churn", None, 0.1, lambda stacks: len(pairs_in(stacks)) >= 10)
    for stack in stacks:
        numbers = re.findall(r";(?:outer|inner)(\d+)", ";".join(stack))
        assert len(set(numbers)) <= 1, stack
        assert len(numbers) == 2 or "burn" not in stack or "[truncated]" in stack, stack


def test_node_of_an_unknown_build_has_native_frames_and_a_reason(cleanup):
    """A copy says that it compresses pointers."""
    prefix = conda("nodejs=18")
    original = next(prefix.glob("lib/libnode.so.*"))
    library = Path(shutil.copy(original, support.directory(cleanup)))
    address = int(re.search(r"(\w+) . v8dbg_SmiShiftSize", support.run("nm", "-D", library))[1], 16)
    segments = re.findall(r"LOAD +(\w+) (\w+)", support.run("readelf", "-lW", library))
    offset, start = [(int(a, 16), int(b, 16)) for a, b in segments if int(b, 16) <= address][-1]
    with library.open("r+b") as file:
        file.seek(address - start + offset)
        file.write(b"\0")
    bench = Bench(cleanup)
    bench.start("new", "env", f"LD_PRELOAD={library}", f"LD_LIBRARY_PATH={prefix}/lib", prefix / "bin/node",
                PROGRAMS / "known.js")
    bench.start_exporter()
    support.wait_for(lambda: bench.error_count("node", "unsupported") >= 300)
    stacks = bench.stacks("new")
    assert stacks.share("node::Start") > 0 and stacks.share("burn") == 0, str(stacks)


def judged_shares(profile, since):
    """Of the time in `handle`, by function with its callees, in percent."""
    frames = {node["id"]: node["callFrame"] for node in profile["nodes"]}
    parents = {child: node["id"] for node in profile["nodes"] for child in node.get("children", [])}
    times, now = Counter(), 0
    for node, delta in zip(profile["samples"], profile["timeDeltas"]):
        now += delta
        names = set()
        while node in parents:
            names.add(frames[node]["url"] and frames[node]["functionName"])
            if frames[node]["functionName"] == "handle":
                times.update(dict.fromkeys(names - {""}, int(now >= since * 1e6)))
            node = parents[node]
    return {name: 100 * count / times["handle"] for name, count in times.items()}


def test_node_server_agrees_with_cpu_prof(cleanup):
    """The judge names inlined functions, which we count to their callers, so inlining is off. It has no stack
    for the collector's time, and it counts waits for a CPU, so the server comes before other tasks."""
    bench = Bench(cleanup)
    port, directory = support.free_port(), support.directory(cleanup)
    started = time.time()
    server = bench.start("server", *FIRST, SYSTEMS, "--no-turbo-inlining", "--cpu-prof", "--cpu-prof-name=judge",
                         f"--cpu-prof-dir={directory}", PROGRAMS / "server.js", port)
    bench.start_exporter()
    url = f"http://127.0.0.1:{port}/"
    support.wait_for(lambda: support.get(url))
    support.start(cleanup, "wrk", "-t1", "-c4", "-d10m", url)
    since = bench.wait_for_function("server", "rankOrders")
    stacks = bench.gather("server", since, cpu_seconds=15)
    support.get(url + "quit")
    server.child.wait()
    ours = Stacks({stack: weight for stack, weight in stacks.under("handle").items() if "[gc]" not in stack})
    judged = judged_shares(json.loads((directory / "judge").read_text()), since - started)
    hottest = sorted(judged, key=judged.get, reverse=True)[1:11]
    table = "\n".join(f"{name}: {ours.share('handle', name):.1f}% and {judged[name]:.1f}%" for name in hottest)
    print(table)
    assert len(hottest) == 10 and all(abs(ours.share("handle", name) - judged[name]) <= 5 for name in hottest)
    assert stacks.whole() >= 95, str(stacks)
