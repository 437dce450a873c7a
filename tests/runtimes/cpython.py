"""CPython's functions in the profiles."""

import os
import re
import shutil
import time
from collections import Counter
from pathlib import Path

import support
from profiling import PATIENCE, PROGRAMS, Bench, agree_on_hottest, conda, has_measured_shares, in_percent, versions

DEBIANS = Path("/usr/bin/python3")
SHAPES = PROGRAMS / "shapes.py"


def pythons():
    known = versions("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
    return {"debian": DEBIANS} | {version: conda(f"python={version}") / "bin/python3" for version in known}


def check_known_times(bench, name, process, since):
    bench.expect(name, since, 3, lambda running: (
        has_measured_shares(running, process, since, ["parse", "render", "compress"])
        and running.share("<module> (known.py)", "main") >= 95 and running.whole() >= 95))
    bench.expect_asleep(name, since, lambda sleeping: (
        has_measured_shares(sleeping, process, since, ["await_reply", "await_disk"])
        and sleeping.share("<module> (known.py)", "main") >= 95 and sleeping.whole() >= 95
        and sleeping.under("await_reply").share("main", "await_reply", "rest") >= 95))


def test_python_known_times_in_versions_side_by_side(cleanup):
    """They are older than the exporter. One makes garbage all the while, and together they fill the CPUs."""
    bench = Bench(cleanup)
    processes = {name: bench.start(name, python, PROGRAMS / "known.py") for name, python in pythons().items()}
    processes["garbage"] = bench.start("garbage", DEBIANS, PROGRAMS / "known.py", "allocate")
    bench.start_exporter()
    for process in processes.values():
        support.wait_for(lambda: "\n" in process.log.read_text())
    since = max(bench.wait_for_function(name, "parse") for name in processes)
    for name, process in processes.items():
        check_known_times(bench, name, process, since)
    support.wait_for(lambda: all(
        support.values(bench.metrics(), f"perf_sampled_{sampler}_seconds_total", '"/debian"', f'function="{function}"')
        for sampler, function in [("cpu", "burn"), ("off_cpu", "rest")]))


def is_called(frame, name):
    """Before 3.11, names aren't qualified."""
    return frame.rpartition(".")[2] == name


def share_of(stacks, *names):
    """As Stacks.share, by the last part of each name."""
    def has_all(stack):
        rest = iter(stack)
        return all(any(is_called(frame, name) for frame in rest) for name in names)
    return 100 * sum(weight for stack, weight in stacks.items() if has_all(stack)) / stacks.total()


def for_each_python(cleanup, shape, function):
    """Yields a bench, a cgroup that runs the shape, and a time by which that function has had its name."""
    bench = Bench(cleanup)
    bench.start_exporter()
    for name, python in pythons().items():
        bench.start(name, python, SHAPES, shape)
    for name in pythons():
        support.wait_for(lambda: share_of(bench.stacks(name), function), pause=0.2)
    since = bench.caught_up()
    for name in pythons():
        yield bench, name, since
        bench.kill(name)


def test_python_threads_and_their_waits_for_the_gil(cleanup):
    for bench, name, since in for_each_python(cleanup, "threads", "hog"):
        def sleepers_have_names():
            sleeping = bench.stacks(name, "off_cpu", time.time() - 1)
            assert share_of(sleeping, "run", "idler") > 95, str(sleeping)
            assert share_of(sleeping, "idler", "[gil]") == 0, str(sleeping)
            assert share_of(sleeping, "victim", "[gil]") > share_of(sleeping, "victim") / 2, str(sleeping)
            return True

        support.wait_for(sleepers_have_names, pause=0.3)
        bench.expect(name, since, 0.5, lambda running: (
            share_of(running, "threads", "hog", "spin") > 80
            and share_of(running, "hog", "victim") == 0 and share_of(running, "hog", "[gil released]") < 5))


def test_python_shows_the_task_that_runs(cleanup):
    """The busy task first runs after the idle task's only step."""
    for bench, name, since in for_each_python(cleanup, "tasks", "busy_task"):
        bench.expect(name, since, 0.5, lambda running: (
            share_of(running, "tasks", "run_forever", "busy_task", "spin") > 85
            and share_of(running, "idle_task") == 0))


def test_python_frames_stand_in_order_among_native_ones(cleanup):
    calls = ["Py_BytesMain", "natives", "ffi_call", "lfind", "compare"]
    for bench, name, since in for_each_python(cleanup, "natives", "compare"):
        bench.expect(name, since, 0.5, lambda running: (
            share_of(running, *calls) > 0.97 * share_of(running, "compare") > 80
            and share_of(running, *calls, "[gil released]", "deflate") > 10
            and any(re.search("getrandom|chacha|vdso", stack[-1]) for stack in running
                    if any(is_called(frame, "compare") for frame in stack))))


def test_python_marks_its_collector(cleanup):
    for bench, name, since in for_each_python(cleanup, "collects", "[gc]"):
        bench.expect(name, since, 0.5, lambda running: running.share("collects", "[gc]") > 90)


def test_python_never_gives_a_freed_function_the_name_of_the_next(cleanup):
    def pairs_in(running):
        return {(caller.rpartition(".")[2], callee[:4]) for stack in running
                for caller, callee in zip(stack, stack[1:]) if callee.startswith(("odds_", "even_"))}

    for bench, name, since in for_each_python(cleanup, "redefines", "redefines"):
        running = bench.expect(name, since, 2, lambda running: (
            pairs_in(running) and running.share("_PyEval_EvalFrameDefault") > 0
            and bench.error_count("python", "stale") > 0))
        assert pairs_in(running) <= {("in_odd", "odds"), ("in_even", "even")}, pairs_in(running)


def test_python_after_a_fork_and_after_an_exec_of_another_version(cleanup):
    bench = Bench(cleanup)
    bench.start_exporter()
    flag = support.directory(cleanup) / "go"
    bench.start("forks", DEBIANS, SHAPES, "forks", flag)
    bench.start("execs", DEBIANS, SHAPES, "execs", flag, list(pythons().values())[-1])
    for name in ("forks", "execs"):
        bench.wait_for_function(name, name)
    flag.touch()
    for name, function in [("forks", "forks.<locals>.worker"), ("execs", "größe_測定")]:
        since = bench.wait_for_function(name, function)
        bench.expect(name, since, 0.5, lambda running: running.share(function, "spin") > 95)


def test_python_that_is_too_deep_keeps_its_innermost_frames(cleanup):
    bench = Bench(cleanup)
    bench.start_exporter()
    bench.start("deep", DEBIANS, SHAPES, "descend")
    since = bench.wait_for_function("deep", "spin")
    bench.expect("deep", since, 0.3, lambda running: running.share("[truncated]", *["descend"] * 240, "spin") > 95)


def test_python_from_a_shared_library_of_another_user_in_a_container(cleanup):
    """The program that embeds it has any name, and files that are only in its own root."""
    bench = Bench(cleanup)
    bench.start_exporter()
    files = support.directory(cleanup)
    (files / "app.c").write_text("int Py_BytesMain(int, char **);\n"
                                 "int main(int c, char **v) { return Py_BytesMain(c, v); }")
    library = next(Path("/usr/lib").glob("*/libpython3.*.so.1.0"))
    support.run("cc", "-o", files / "app", files / "app.c", library)
    shutil.copy(SHAPES, files)
    script = f"""mount -t tmpfs none /mnt && cp {files}/* {library} /mnt && LD_LIBRARY_PATH=/mnt PYTHONHOME=/usr \
        exec setpriv --reuid=nobody --regid=nogroup --clear-groups /mnt/app /mnt/shapes.py größe_測定"""
    bench.start("pod", "unshare", "--mount", "--pid", "--fork", "sh", "-c", script)
    bench.expect("pod", bench.wait_for_function("pod", "spin"), 0.5, lambda running: (
        running.share("Py_BytesMain", "größe_測定", "spin") > 95 and running.whole() > 95))
    support.wait_for(lambda: re.search(r"Hottest functions((?!</section>).)*\bspin\b", bench.page("pod"), re.DOTALL))


def test_the_capabilities_of_the_unit_and_the_chart_suffice_and_fewer_give_a_reason(cleanup):
    bench = Bench(cleanup)
    bench.start_exporter(capabilities=support.PROFILE_CAPABILITIES)
    bench.start("before", DEBIANS, SHAPES, "threads")
    bench.wait_for_function("before", "spin")
    bench.wait_for_function("before", "threads.<locals>.idler", "off_cpu")
    bench.kill("before")
    bench.exporter.stop()

    bench.start_exporter(capabilities=set(support.PROFILE_CAPABILITIES) - {"SYS_PTRACE"})
    support.wait_for(lambda: sum(support.values(bench.metrics(), "perf_sampler_samples_total")))
    bench.start("after", DEBIANS, SHAPES, "größe_測定")
    support.wait_for(lambda: re.search("It runs python, .*CAP_SYS_PTRACE", bench.page("after")))
    assert bench.error_count("python", "denied") > 0 and bench.stacks("after").share("spin") == 0


def opened_memories(bench):
    """The pids whose memory the exporter's processes have open, by those processes' names."""
    pids, found = [bench.exporter.child.pid], {}
    for pid in pids:
        pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            if match := re.fullmatch(r"/proc/(\d+)/mem", os.path.realpath(fd)):
                found.setdefault(Path(f"/proc/{pid}/comm").read_text().strip(), set()).add(int(match[1]))
    return found


def test_a_host_without_runtimes_has_no_program_on_its_samples_and_no_memory_open(cleanup):
    def has_program():
        return any("prog_type:\t7\n" in path.read_text()  # BPF_PROG_TYPE_PERF_EVENT
                   for path in Path(f"/proc/{bench.exporter.child.pid}/fdinfo").iterdir())

    bench = Bench(cleanup)
    bench.start_exporter()
    bench.start("shell", "sh", "-c", "while :; do :; done")
    bench.gather("shell", None, cpu_seconds=0.5)
    assert not any(support.wait_for(lambda: [has_program(), opened_memories(bench)]))  # descriptors come and go
    bench.start("python", DEBIANS, SHAPES, "spin")
    support.wait_for(lambda: has_program() and opened_memories(bench))


def test_only_the_opener_has_a_memory_open_and_with_no_runtimes_nobody(cleanup):
    bench = Bench(cleanup)
    bench.start_exporter()
    python = bench.start("python", DEBIANS, SHAPES, "größe_測定")
    bench.wait_for_function("python", "spin")
    opened = support.wait_for(lambda: opened_memories(bench))
    assert list(opened) == ["stack-opener"] and python.child.pid in opened["stack-opener"], opened

    bench.exporter.reload(bench.exporter.config.read_text().replace("profile: {", "profile: {runtimes: [], "))
    support.wait_for(lambda: bench.error_count("python", "turned_off"))
    bench.expect("python", time.time(), 0.3, lambda running: (
        running.share("_PyEval_EvalFrameDefault") > 90 and running.share("spin") == 0))
    assert support.wait_for(lambda: [opened_memories(bench)]) == [{}]


def test_a_build_or_a_runtime_that_is_not_known_gets_native_frames_and_a_reason(cleanup):
    bench = Bench(cleanup)
    bench.start_exporter()
    bench.start("python", conda("python-freethreading=3.14") / "bin/python3", SHAPES, "größe_測定")
    bench.start("perl", "perl", "-e", "1 while 1")
    for name, reason, remedy in [("python", "unsupported", "languages.md lists"),
                                 ("perl", "unknown_runtime", "perf map")]:
        support.wait_for(lambda: bench.error_count(name, reason) > 100)
        support.wait_for(lambda: re.search(f"It runs {name}, .*{remedy}", bench.page(name)))
        bench.expect(name, None, 0.2, lambda running: running.whole() > 90 and running.share("spin") == 0)


def test_django_under_gunicorn_agrees_with_py_spy(cleanup):
    """py-spy gives names without their classes, so both go by the last part."""
    bench = Bench(cleanup)
    bench.start_exporter()
    url = f"127.0.0.1:{support.free_port()}"
    server = bench.start("django", DEBIANS, "-B", "-m", "gunicorn", "--bind", url, "--workers=2", "--preload",
                         "--chdir", PROGRAMS, "storefront")
    support.wait_for(lambda: "Item Number 99" in support.get(f"http://{url}/"))
    bench.start("client", "wrk", "-t1", "-c1", "-d1h", f"http://{url}/")
    since = bench.wait_for_function("django", "catalogue")
    judged = support.directory(cleanup) / "py-spy"
    theirs, python_names = Counter(), set()

    def listen_to_py_spy():
        # It stops the workers for each sample, since it would otherwise read frames that are half gone.
        support.run(conda("py-spy") / "bin/py-spy", "record", "--pid", server.child.pid, "--subprocesses", "--gil",
                    "--nolineno", "--format=raw", "--rate=200", "--duration=4", "--output", judged)
        for line in judged.read_text().splitlines():
            frames, count = line.rsplit(" ", 1)
            python_names.update(frame.split()[0] for frame in frames.split(";") if frame)
            if ";catalogue " in frames:
                theirs[frames.rpartition(";")[2].split()[0]] += int(count)

    def both_agree():
        listen_to_py_spy()
        ours = Counter()
        for stack, weight in bench.stacks("django", since=since).under("catalogue").items():
            names = [frame.split()[0].rpartition(".")[2] for frame in stack]
            ours[[name for name in names if name in python_names][-1]] += weight
        return theirs.total() >= 1000 and agree_on_hottest(in_percent(ours), in_percent(theirs))

    support.wait_for(both_agree, PATIENCE)
    bench.expect("django", since, 3, lambda running: (
        running.share("Arbiter.run") >= 95 and running.under("catalogue").whole() >= 95))
