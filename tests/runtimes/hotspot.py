"""Java's methods in the profiles."""

import functools
import os
import re
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import support
from profiling import (IN_GUEST, PATIENCE, PROGRAMS, Bench, Stacks, agree_on_hottest, conda, has_measured_shares,
                       in_percent, versions)

DEBIANS = Path("/usr/lib/jvm/default-java/bin")
CLASSES = support.BUILD / "tests/java"
TOMCAT = "/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/jakarta-annotation-api.jar"
SMALL = ("-Xmx64m", "-XX:-UsePerfData", "-cp", f"{CLASSES}:{TOMCAT}")
QUERY = "?q=0123456789abcdef"
RUNNING = ["Known.parse", "Known.render", "Known.compress"]


def javas():
    known = versions("11", "17", "20", "21", "22", "23", "24", "25")
    if IN_GUEST:
        return {home.name: home / "bin/java" for home in Path("/usr/lib/jvm").glob("java-??-*")}
    return {"debian": DEBIANS / "java"} | {version: conda(f"openjdk={version}") / "bin/java" for version in known}


@functools.cache
def compile_programs():
    if IN_GUEST:  # the host has done that
        return
    for source in PROGRAMS.glob("*.java"):
        built = CLASSES / f"{source.stem}.class"
        if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
            support.run(DEBIANS / "javac", "-J-XX:+UseSerialGC", "-J-XX:TieredStopAtLevel=1", "--release", "11",
                        "-cp", TOMCAT, "-d", CLASSES, source)


def start_all(bench, *arguments, **options):
    compile_programs()
    return {name: bench.start(name, java, *SMALL, *arguments, **options) for name, java in javas().items()}


def wait_for_names(bench, processes):
    for process in processes.values():
        support.wait_for(lambda: "\n" in process.log.read_text())
    return max(bench.wait_for_function(name, "Known.parse") for name in processes)


def check_running(bench, name, process, since):
    bench.expect(name, since, 3, lambda running: (
        has_measured_shares(running, process, since, RUNNING)
        and running.whole() >= 95 and running.share("[jit]") < 5
        and running.under("Known.work").share("start_thread", "Known.main", "Known.burn", "Known.work") >= 95))


def test_java_known_times_in_versions_side_by_side(cleanup):
    bench = Bench(cleanup)
    processes = start_all(bench, "-XX:+UseSerialGC", "Known")
    bench.start_exporter()
    since = wait_for_names(bench, processes)
    for name, process in processes.items():
        check_running(bench, name, process, since)
        bench.expect_asleep(name, since, lambda sleeping: (
            has_measured_shares(sleeping, process, since, ["Known.awaitReply", "Known.awaitDisk"])
            and sleeping.under("Known.awaitReply").share("Known.main", "Known.rest", "java.lang.Thread.sleep",
                                                         "do_futex") >= 95
            and sleeping.whole() >= 95 and sleeping.share("[gc]") < 1))
    assert 'function="Known.work"' in bench.metrics()


def test_java_at_a_full_cpu_with_heavy_allocation(cleanup):
    bench = Bench(cleanup)
    bench.start_exporter()
    processes = start_all(bench, "-XX:+UseG1GC", "Known", "allocate")
    since = wait_for_names(bench, processes)
    for name, process in processes.items():
        check_running(bench, name, process, since)
        bench.expect(name, since, 3, lambda running: (
            running.share("[gc]") > 1 and running.share("Known.main", "[gc]") < 2))


def test_java_after_a_deoptimization(cleanup):
    compile_programs()
    bench = Bench(cleanup)
    folder = support.directory(cleanup)
    trigger, compilations = folder / "trigger", folder / "compilations"
    process = bench.start("app", DEBIANS / "java", *SMALL, "-XX:+UseSerialGC", f"-Ddeoptimize={trigger}",
                          f"-Xlog:jit+compilation=debug:{compilations}", "Known")
    bench.start_exporter()
    wait_for_names(bench, {"app": process})
    support.wait_for(lambda: re.search(r" 4 +Known::work \(", compilations.read_text()))
    seen, since = len(compilations.read_text()), time.time()
    trigger.touch()
    support.wait_for(lambda: re.search(r" 4 +Known::work \(", compilations.read_text()[seen:]))
    check_running(bench, "app", process, since)


def test_java_frames_of_each_kind(cleanup):
    bench = Bench(cleanup)
    processes = start_all(bench, "-XX:+UseG1GC", "-Xbatch", "-XX:-TieredCompilation", "-XX:+PrintCompilation",
                          "-XX:+UnlockDiagnosticVMOptions", "-XX:+PrintInlining", "Frames", stdin=subprocess.PIPE)
    for process in processes.values():
        support.wait_for(lambda: "compiled\n" in process.log.read_text())
        process.child.stdin.close()
        support.wait_for(lambda: re.search(r"Frames::voided .*made not entrant", process.log.read_text()))
        support.wait_for(lambda: re.search(r"Frames::inlinedHash .* inline \(hot\)", process.log.read_text()))
    bench.start_exporter()
    for name in processes:
        since = bench.wait_for_function(name, "Frames.inlinedHash")
        bench.expect(name, since, 0.2, lambda running: (
            running.under("Frames.main").total() > 2e8
            and running.under("Frames.main").share("Frames.main", "Frames.hashAll", "Frames.inlinedHash") >= 80))
        sleeping = bench.expect_asleep(name, since, lambda sleeping: all(
            sleeping.share(method) for method in ("Frames.voided", "Frames$Stalled.<clinit>", "Frames.recurse")))
        voided = sleeping.under("Frames.voided")
        assert voided.share("java.lang.Thread.run", "Frames$$Lambda.run", "Frames.sleepDeoptimized", "Frames.voided",
                            "Frames.inlinedSleep", "jdk.internal.misc.Unsafe.park") == 100, str(voided)
        stalled = sleeping.under("Frames$Stalled.<clinit>")
        assert stalled.share("start_thread", "java.lang.Thread.run", "Frames$Stalled.<clinit>") == 100, str(stalled)
        assert sleeping.under("Frames.recurse").whole() == 0


def own_shares(stacks):
    """Of the servlet's time in Java code, by the innermost method. JFR has no samples of native code or the kernel."""
    counts = Counter()
    for stack, weight in stacks.under("Store.doGet").items():
        if re.match(r"(java|jakarta|jdk|sun|org|Store)\.", stack[-1]):
            counts[stack[-1]] += weight
    return in_percent(counts)


def check_tomcat(cleanup, *flags):
    compile_programs()
    bench = Bench(cleanup)
    folder, port = support.directory(cleanup), support.free_port()
    url = f"http://127.0.0.1:{port}/"
    bench.start("app", DEBIANS / "java", *SMALL, "-XX:+UseG1GC", *flags, "Store", port, folder)
    support.wait_for(lambda: support.get(url + QUERY), pause=0.5)
    bench.start_exporter()
    bench.start("client", "wrk", "-t1", "-c2", "-d1h", url + QUERY)
    bench.gather("app", bench.wait_for_function("app", "Store.doGet"), cpu_seconds=8)  # for the compilers
    since = time.time()
    bench.expect("app", since, 4, lambda running: (
        running.whole() >= 95 and running.share("[jit]") < 5 and running.under("Store.doGet").total() >= 2e9
        and running.under("Store.doGet").share("java.lang.Thread.run",
                                               "org.apache.catalina.connector.CoyoteAdapter.service",
                                               "Store.doGet") >= 95))

    def both_agree():
        ours = bench.stacks("app", since=since)
        lines = support.get(f"{url}judge?since={since * 1000:.0f}").splitlines()
        theirs = Stacks(tuple(reversed(line.split())) for line in lines).under("Store.doGet")
        return theirs.total() >= 500 and agree_on_hottest(own_shares(ours), own_shares(theirs))

    support.wait_for(both_agree, PATIENCE, pause=4)
    bench.kill("client")


def test_java_tomcat_under_load_has_whole_stacks_and_agrees_with_jfr(cleanup):
    """Without the flags, both have to guess between calls and safepoints, and how well they agree is up to the
    compiler. So that is tried only with ALL_VERSIONS=1."""
    check_tomcat(cleanup, "-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints")
    if os.environ.get("ALL_VERSIONS"):
        with ExitStack() as again:
            check_tomcat(again)


def test_java_that_is_turned_off_has_native_frames_and_a_reason(cleanup):
    compile_programs()
    bench = Bench(cleanup)
    bench.start("app", DEBIANS / "java", *SMALL, "-XX:+UseSerialGC", "Known")
    bench.start_exporter("runtimes: [python]")
    bench.wait_for_function("app", "[jit]")
    assert bench.error_count("java", "turned_off") > 0
    assert bench.stacks("app").share("Known.main") == 0
