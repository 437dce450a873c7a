#!/usr/bin/python3
"""Makes the built-in event tables from perf's JSON.

    generate.py linux-source-7.3 linux-source-6.12

Each argument is a tree from Debian's package of that name, of which tools/perf/pmu-events is enough.
The first decides. The others add the names that it has dropped, which people's perf still has.
Only names and encodings carry over. ../tables.h describes the format, and ../table_json.c does
the same conversion at run time.
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Iterator

Entry = dict[str, str]

# Each file's architecture, and its directories there.
FILES = {
    "intel": ("x86", """skylakex cascadelakex icelakex snowridgex sapphirerapids emeraldrapids
        graniterapids sierraforest grandridge clearwaterforest alderlake alderlaken meteorlake
        lunarlake arrowlake pantherlake novalake"""),
    "amd": ("x86", "amdzen1 amdzen2 amdzen3 amdzen4 amdzen5 amdzen6"),
    "arm": ("arm64", """arm/neoverse-n1 arm/neoverse-v1 arm/neoverse-n2-v2 arm/neoverse-n3
        arm/neoverse-v3 ampere/ampereone ampere/ampereonex"""),
}
# Linux maps only the V3AE's part number.
MORE_IDS = {"arm/neoverse-v3": ["0x00000000410fd840"]}

TERMS = {
    "UMask": "umask", "CounterMask": "cmask", "Invert": "inv", "EdgeDetect": "edge",
    "AnyThread": "any", "PortMask": "ch_mask", "FCMask": "fc_mask", "RdWrMask": "rdwrmask",
    "NodeType": "type", "EnAllCores": "enallcores", "EnAllSlices": "enallslices",
    "SliceId": "sliceid", "ThreadMask": "threadmask",
}
MSR_TERMS = {0x3F6: "ldlat", 0x3F7: "frontend"} | dict.fromkeys(
    [0x1A6, 0x1A7, 0x3E0, 0x3E1, 0x3E2, 0x3E3], "offcore_rsp")
PMUS = {"L3PMC": "amd_l3", "DFPMC": "amd_df", "UMCPMC": "amd_umc", "CBO": "uncore_cbox",
        "UPI LL": "uncore_upi", "iMPH-U": "uncore_arb"}
# The vendor's codes for these only number a fixed counter; the kernel wants the general event.
FIXED = {
    "inst_retired.any": "event=0xc0",
    "cpu_clk_unhalted.thread": "event=0x3c",
    "cpu_clk_unhalted.core": "event=0x3c",
    "cpu_clk_unhalted.thread_any": "event=0x3c,any=1",
    "cpu_clk_unhalted.ref": "event=0,umask=3",
}


def entries_in(directory: Path) -> Iterator[Entry]:
    for path in sorted(directory.glob("*.json")):
        content = json.loads(path.read_text())
        if isinstance(content, list):
            yield from content


def number(entry: Entry, key: str) -> int:
    """Where the vendor lists alternatives, the first."""
    text = entry.get(key, "0").split(",")[0]
    return int(text, 16 if text.lower().startswith("0x") else 10)


def term(name: str, value: int) -> str:
    return f"{name}={value}" if value < 10 else f"{name}={value:#x}"


def filter_of(entry: Entry) -> str:
    """Skylake's CHA has two filter registers, and the kernel takes the one for opcodes in the upper
    half of config1. Some of perf's entries give it in the lower half, where it filters nothing."""
    name, _, value = entry["Filter"].partition("=")
    if entry.get("Unit") == "CHA" and name == "config1" and int(value, 16) < 1 << 32:
        return term(name, int(value, 16) << 32)
    return entry["Filter"]


def terms_of(entry: Entry) -> str:
    if "ConfigCode" in entry:
        terms = [term("config", number(entry, "ConfigCode"))]
    elif "EventidCode" in entry:
        terms = [term("eventid", number(entry, "EventidCode"))]
    else:
        terms = [term("event", number(entry, "EventCode") | number(entry, "ExtSel") << 8)]
    terms += [term(name, number(entry, key)) for key, name in TERMS.items() if number(entry, key)]
    if number(entry, "MSRIndex"):
        terms.append(term(MSR_TERMS[number(entry, "MSRIndex")], number(entry, "MSRValue")))
    if "Filter" in entry:
        terms.append(filter_of(entry))
    return ",".join(terms)


def pmu_of(entry: Entry) -> str:
    unit = entry.get("Unit", "cpu")
    return PMUS.get(unit, unit if unit.startswith(("cpu", "arm_")) else f"uncore_{unit.lower()}")


def line_of(entry: Entry) -> str:
    name = entry["EventName"].lower()
    line = f"{name} {FIXED.get(name) or terms_of(entry)}"
    scale = entry.get("ScaleUnit", "")
    return f"{line} {scale.removesuffix('Bytes')}" if scale.endswith("Bytes") else line


def events_of(architecture: Path, model: str) -> Iterator[Entry]:
    standard = {e["EventName"].lower(): e for e in entries_in(architecture) if "EventName" in e}
    for entry in entries_in(architecture / model):
        entry = standard.get(entry.get("ArchStdEvent", "").lower(), {}) | entry
        if "EventName" in entry:
            yield entry


def lines_of(architectures: list[Path], model: str) -> Iterator[tuple[str, str]]:
    """Each event's PMU and line."""
    known: set[str] = set()
    for architecture in architectures:
        events = [e for e in events_of(architecture, model) if e["EventName"].lower() not in known]
        known.update(event["EventName"].lower() for event in events)
        yield from ((pmu_of(event), line_of(event)) for event in events)


def table(architectures: list[Path], models: list[str]) -> Iterator[str]:
    with (architectures[0] / "mapfile.csv").open() as mapfile:
        for row in csv.reader(mapfile):
            if len(row) == 4 and row[2] in models:
                for pattern in [row[0], *MORE_IDS.get(row[2], [])]:
                    yield f"={Path(row[2]).name} {pattern}"

    users: dict[tuple[str, str], list[str]] = defaultdict(list)
    for model in models:
        for key in set(lines_of(architectures, model)):
            users[key].append(Path(model).name)
    sections: dict[str, list[str]] = defaultdict(list)
    for (pmu, line), names in users.items():
        sections[f"@{pmu} {' '.join(names)}"].append(line)
    for heading, lines in sorted(sections.items()):
        yield heading
        yield from sorted(lines)


def main() -> None:
    trees = [Path(argument) for argument in sys.argv[1:]]
    if not trees:
        sys.exit(__doc__)
    for name, (architecture, models) in FILES.items():
        lines = [
            "# Generated by generate.py; don't edit.",
            "# Names and encodings by Intel, AMD, Arm, Ampere and the perf developers, from",
            f"# tools/perf/pmu-events in {' and '.join(tree.name for tree in trees)}.",
            *table([tree / "tools/perf/pmu-events/arch" / architecture for tree in trees],
                   models.split()),
        ]
        Path(__file__).with_name(f"{name}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
