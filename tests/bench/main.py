"""./dev bench [NAME...]: medians of interleaved rounds, as ratios to a peer in the same run."""

import os
import resource
import sys
from pathlib import Path

import calls
import changes
import pages
import probes
import profiles
import python
import sampling
import scaling
import scrape
import sending
import services
import switches
from support import Lab

BENCHMARKS = {
    "scrape": scrape.run,
    "mostly-idle": scrape.run_mostly_idle,
    "gzip": scrape.run_gzip,
    "growth": scrape.run_growth,
    "history": pages.run_history,
    "pages": pages.run_views,
    "judging": pages.run_judging,
    "services": services.run,
    "switches": switches.run,
    "scheduler": switches.run_scheduler,
    "sampling": sampling.run,
    "pairing": calls.run_pairing,
    "examples": calls.run_examples,
    "probes": probes.run,
    "profiles": profiles.run,
    "python": python.run,
    "sending": sending.run,
    "reloads": changes.run_reloads,
    "churn": changes.run_churn,
    "scaling": scaling.run,
    "check-config": scaling.run_check_config,
}


def main(*names: str) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"unknown benchmark {', '.join(unknown)}; there are: {', '.join(BENCHMARKS)}")
    Lab.program = Path(os.environ.get("BENCH_PROGRAM", Lab.program)).resolve()
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    for name in names or BENCHMARKS:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
