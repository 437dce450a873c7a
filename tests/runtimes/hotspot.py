"""Java's methods in the profiles."""

import functools
import re
import subprocess
import time
from pathlib import Path

import support
from cpython import measured_since
from profiling import PROGRAMS, Bench, assert_shares, conda, versions

DEBIANS = Path("/usr/lib/jvm/default-java/bin")
CLASSES = support.BUILD / "tests/java"
TOMCAT = "/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/jakarta-annotation-api.jar"
SMALL = ("-Xmx64m", "-XX:-UsePerfData", "-cp", f"{CLASSES}:{TOMCAT}")
RUNNING = ["Known.parse", "Known.render", "Known.compress"]


def javas():
    known = versions("11", "17", "20", "21", "22", "23", "24", "25")
    return {"debian": DEBIANS / "java"} | {version: conda(f"openjdk={version}") / "bin/java" for version in known}


@functools.cache
def compile_programs():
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
        support.wait_for(process.log.read_text)
    return max(bench.wait_for_function(name, "Known.parse") for name in processes)


def check_running(bench, name, process, since):
    running = bench.gather(name, since, cpu_seconds=3)
    assert_shares(running, measured_since(process, since, RUNNING))
    assert running.whole() >= 95, f"{running}\n{bench.errors()}"
    assert running.share("[jit]") < 5, f"{running}\n{bench.errors()}"
    working = running.under("Known.work")
    assert working.share("start_thread", "Known.main", "Known.burn", "Known.work") >= 95, str(working)
    return running


def test_java_known_times_in_versions_side_by_side(cleanup):
    bench = Bench(cleanup)
    processes = start_all(bench, "-XX:+UseSerialGC", "Known")
    bench.start_exporter()
    since = wait_for_names(bench, processes)
    for name, process in processes.items():
        check_running(bench, name, process, since)
        sleeping = bench.stacks(name, "off_cpu", since)
        assert_shares(sleeping, measured_since(process, since, ["Known.awaitReply", "Known.awaitDisk"]))
        resting = sleeping.under("Known.awaitReply")
        assert resting.share("Known.main", "Known.rest", "java.lang.Thread.sleep", "do_futex") >= 95, str(resting)
        assert sleeping.whole() >= 95, str(sleeping)
        assert sleeping.share("[gc]") < 1, str(sleeping)
    assert 'function="Known.work"' in bench.metrics()


def test_java_at_a_full_cpu_with_heavy_allocation(cleanup):
    bench = Bench(cleanup)
    bench.start_exporter()
    processes = start_all(bench, "-XX:+UseG1GC", "Known", "allocate")
    since = wait_for_names(bench, processes)
    for name, process in processes.items():
        running = check_running(bench, name, process, since)
        assert running.share("[gc]") > 1, str(running)
        assert running.share("Known.main", "[gc]") < 2, str(running.under("[gc]"))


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
        support.wait_for(lambda: bench.stacks(name, since=since).under("Frames.main").total() > 2e8, pause=0.5)
        hashing = bench.stacks(name, since=since).under("Frames.main")
        assert hashing.share("Frames.main", "Frames.hashAll", "Frames.inlinedHash") >= 80, f"{name}\n{hashing}"
        sleeping = bench.stacks(name, "off_cpu", since)
        voided = sleeping.under("Frames.voided")
        assert voided.share("java.lang.Thread.run", "Frames$$Lambda.run", "Frames.sleepDeoptimized", "Frames.voided",
                            "Frames.inlinedSleep", "jdk.internal.misc.Unsafe.park") == 100, str(voided)
        stalled = sleeping.under("Frames$Stalled.<clinit>")
        assert stalled.share("start_thread", "java.lang.Thread.run", "Frames$Stalled.<clinit>") == 100, str(stalled)
        assert sleeping.under("Frames.recurse").whole() == 0


def test_java_tomcat_under_load_has_whole_stacks(cleanup):
    compile_programs()
    bench = Bench(cleanup)
    folder, port = support.directory(cleanup), support.free_port()
    url = f"http://127.0.0.1:{port}/?q=0123456789abcdef"
    bench.start("app", DEBIANS / "java", *SMALL, "-XX:+UseG1GC", "Store", port, folder)
    support.wait_for(lambda: support.get(url), pause=0.5)
    bench.start_exporter()
    bench.start("client", "wrk", "-t1", "-c1", "-d1h", url)
    bench.gather("app", bench.wait_for_function("app", "Store.doGet"), cpu_seconds=8)  # for the compilers
    running = bench.gather("app", time.time(), cpu_seconds=4)
    bench.kill("client")

    serving = running.under("Store.doGet")
    assert running.whole() >= 95 and running.share("[jit]") < 5, f"{running}\n{bench.errors()}"
    assert serving.share("java.lang.Thread.run", "org.apache.catalina.connector.CoyoteAdapter.service",
                         "Store.doGet") >= 95, str(serving)


def test_java_that_is_turned_off_has_native_frames_and_a_reason(cleanup):
    compile_programs()
    bench = Bench(cleanup)
    bench.start("app", DEBIANS / "java", *SMALL, "-XX:+UseSerialGC", "Known")
    bench.start_exporter("runtimes: [python]")
    bench.wait_for_function("app", "[jit]")
    assert bench.error_count("java", "turned_off") > 0
    assert bench.stacks("app").share("Known.main") == 0
