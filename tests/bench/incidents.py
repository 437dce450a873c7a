"""The three incidents of docs/slow.md: what pgbench feels, and what the exporter says."""

import html
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from profiles import start_in, start_postgres
from support import Lab, Process, get

DATABASE = "system.slice/postgresql.service"
CRON = "system.slice/cron.service"
HEALTHY_SECONDS, INCIDENT_SECONDS = 45, 80
Incident = Callable[[Lab, list[str]], None]


def lose_an_index(lab: Lab, database: list[str]) -> None:
    statement = "ALTER TABLE pgbench_accounts DROP CONSTRAINT pgbench_accounts_pkey"
    subprocess.run(["psql", *database, "-qc", statement], check=True)


def hold_a_lock(lab: Lab, database: list[str]) -> None:
    script = lab.file("BEGIN;\nLOCK pgbench_accounts;\n\\sleep 300 ms\nCOMMIT;\n\\sleep 100 ms\n")
    start_in(lab, "system.slice/report.service", "pgbench", *database, "-n", "-T", "600", "-f", script)


def fork_all_the_time(lab: Lab, database: list[str]) -> None:
    files = lab.file("".join(f"{path}\0" for path in Path("/usr/include").rglob("*.h")) * 100)
    start_in(lab, CRON, "xargs", "-0", "-a", files, "-n", "1", "-P", "16", "md5sum")


def show(page: str, part: str) -> None:
    """The first paragraphs or rows of a part of the page, as text."""
    markup = re.split("</div>|<details>|</table>|</section>", page.partition(f'id="{part}"')[2])[0]
    for line in re.split("<p[ >]|<tr>", markup.partition(">")[2])[:7]:
        text = html.unescape(re.sub("<[^>]*>|^class=[^>]*>", "", line.replace("<td", "  <td")))
        if text.strip():
            print("   ", text.strip().replace("\n", " "))


def show_client(client: Process, when: str) -> None:
    print(f"  pgbench {when}:", re.findall("progress: .*", client.log.read_text())[-1])


def play(incident: Incident, queries_per_second: int) -> None:
    print(incident.__name__.replace("_", " "))
    with Lab() as lab:
        database = start_postgres(lab, DATABASE, 1)
        lab.cgroup(CRON)
        load = ["-S", "-c", "8", "-R", str(queries_per_second), "-P", "20", "-T", "600"]
        client = start_in(lab, "system.slice/shop.service", "pgbench", *database, *load)
        exporter = lab.exporter("{}", "--collector.scheduler", "--collector.profile")
        time.sleep(HEALTHY_SECONDS)
        show_client(client, "before")
        show(get(f"{exporter.url}workload?cgroup=/{DATABASE}"), "verdict")
        incident(lab, database)
        time.sleep(INCIDENT_SECONDS)
        show_client(client, "during")
        for cgroup in (DATABASE, CRON) if incident is fork_all_the_time else (DATABASE,):
            print(f"  /workload?cgroup=/{cgroup}")
            page = get(f"{exporter.url}workload?cgroup=/{cgroup}")
            for part in ("verdict", "threads", "culprits", "victims", "processes", "functions"):
                show(page, part)
        for sampler in ("cpu", "off_cpu"):
            print(f"  the heaviest stacks of {sampler}")
            stacks = get(f"{exporter.url}debug/pprof/{sampler}?last=1m&unit=postgresql.service&format=folded")
            for stack in sorted(stacks.splitlines(), key=lambda line: -int(line.split()[-1]))[:2]:
                print("   ", stack)


def run() -> None:
    play(lose_an_index, 100)
    play(hold_a_lock, 100)
    play(fork_all_the_time, 2000)
