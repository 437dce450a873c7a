"""What a probe's hit costs the program, beside the kernel's own count of it."""

import subprocess
from collections.abc import Callable

from measure import medians, report
from support import BUILD, Lab, values

CALLS = 50_000
HITS = "perf_(?:cpu_x_total|cgroup_x_total|sampled_x_seconds_count)"  # a config has one of them
OFF = "cpu: {enabled: false}, uncore: {enabled: false}"
NO_CGROUPS = "cgroup: {enabled: false}"


def counted(event: str, off: str) -> str:
    return f"{{presets: [], events: [{{name: x, event: '{event}'}}], collectors: {{{off}}}}}"


def paired(since: str, event: str) -> str:
    sampler = f"{{name: x, since: '{since}', event: '{event}', histogram: true}}"
    return f"{{presets: [], samplers: [{sampler}], collectors: {{{OFF}, {NO_CGROUPS}}}}}"


def run() -> None:
    print("a probe's hit, as CPU time of the program and the exporter together")
    with Lab() as lab:
        # The exporter looks paths up under the lab's directory.
        program = lab.directory / "probed"
        subprocess.run(["cp", BUILD / "tests/probed", program], check=True)
        procs = lab.cgroup("a.service") / "cgroup.procs"
        entry, leave = "uprobe:/probed:probed_call", "uretprobe:/probed:probed_call"

        def ns_per_hit(config: str, action: str = "call", hits: int = 1) -> Callable[[], float]:
            def measure() -> float:
                exporter = lab.exporter(config)
                before = exporter.cpu_seconds()
                join = 'echo $$ >"$0" && exec "$@"'
                work = lab.process("sh", "-c", join, procs, program, action, str(CALLS))
                seconds = work.cpu_seconds_at_exit()
                body = exporter.scrape()
                seconds += exporter.cpu_seconds() - before
                exporter.stop()
                assert sum(values(body.decode(), HITS)) == CALLS * hits, body
                return seconds * 1e9 / (CALLS * hits)

            return measure

        cost = medians(
            {
                "a uprobe, counted for each CPU": ns_per_hit(counted(entry, NO_CGROUPS)),
                "a uprobe, counted for each cgroup": ns_per_hit(counted(entry, OFF)),
                "a USDT site, counted for each cgroup": ns_per_hit(
                    counted("usdt:/probed:test:mark", OFF), "mark", 3
                ),
                "a call, timed from uprobe to uretprobe": ns_per_hit(paired(entry, leave)),
                "a uprobe on an instruction that is single-stepped": ns_per_hit(
                    counted("uprobe:/probed:probed_step", NO_CGROUPS), "step"
                ),
            }
        )
        for what, ns in cost.items():
            report(what, ns, "ns")
        bare, by_cgroup = list(cost.values())[:2]
        report("for each cgroup, of the kernel's own count for each CPU", by_cgroup / bare, "", 1.5)
