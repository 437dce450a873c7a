"""Prints the dashboard: python3 -B deploy/grafana/generate.py >deploy/grafana/dashboard.json

Every series has a name, and every panel has the text that Grafana shows when it is empty. No query
needs the recording rules.
"""

import itertools
import json
from typing import Any

import queries as q

Json = dict[str, Any]

UID = "perf-event-exporter"
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
PANEL_HEIGHT = 9

NO_WORKLOAD = "No workload matches the choices above, or the preset software is off."
NO_NODE = "Prometheus scrapes no exporter that matches the choices above."
NO_SCHEDULER = "Needs --collector.scheduler on the picked nodes."
NO_PROFILE = "Needs --collector.profile on the picked nodes, and a workload that runs."
NO_PMU = "Needs hardware counters, which most VMs lack. See 'Events that are not counted'."
NO_TOPDOWN = "Needs hardware counters, which most VMs lack, and the preset topdown."
NO_FINDING = "No finding. Most take --collector.scheduler or --collector.profile on the picked nodes."
NO_PAST = "Prometheus has nothing from that long ago"

HERE = f"/d/{UID}?${{__url_time_range}}&${{datasource:queryparam}}&${{ago:queryparam}}"
INSTANCE = "${__field.labels.instance:percentencode}"
CGROUP = "${__field.labels.cgroup:percentencode}"
NODE_LINK = {"title": "Pick this node", "url": f"{HERE}&var-instance={INSTANCE}"}
WORKLOAD_LINK = {
    "title": "Pick this workload",
    "url": f"{HERE}&var-instance={INSTANCE}&var-cgroup={CGROUP}",
}
# The chart opens no port on the node unless `hostPort` is set, so the first link is the one for it.
PAGE_LINKS = [
    {"title": title, "url": f"http://{address}/workload?cgroup={CGROUP}", "targetBlank": True}
    for title, address in (
        ("Its page, after kubectl port-forward to ${__field.labels.instance}", "localhost:9465"),
        ("Its page, on the node's own port", "${__field.labels.address}"),
    )
]


def graph(title: str, about: str, lines: dict[str, str], empty: str, **defaults: Any) -> Json:
    """`lines` has a query for each legend."""
    legend = {"displayMode": "table", "calcs": ["max"], "sortBy": "Max", "sortDesc": True}
    return {
        "type": "timeseries",
        "title": title,
        "description": about,
        "datasource": DATASOURCE,
        "fieldConfig": {
            "defaults": {"unit": "short", "min": 0, "noValue": empty, **defaults},
            "overrides": [],
        },
        "options": {
            "legend": {"showLegend": True, "placement": "bottom", **legend},
            # A tooltip of all series would show `empty` for each that has a gap.
            "tooltip": {"mode": "single", "sort": "none"},
        },
        "targets": [
            {"refId": letter, "expr": query, "legendFormat": name}
            for letter, (name, query) in zip("ABCDEFGH", lines.items())
        ],
    }


def node_graph(title: str, about: str, query: str, empty: str) -> Json:
    lines = {"{{instance}}": f"topk(10, sum by (instance) ({query}))"}
    return graph(title, about, lines, empty, links=[NODE_LINK])


def workload_graph(
    title: str, about: str, query: str, empty: str, detail: str = "", unit: str = "short"
) -> Json:
    lines = {"{{workload}} on {{instance}}" + detail: q.named(f"topk(10, {query})")}
    return graph(title, about, lines, empty, unit=unit, links=[WORKLOAD_LINK])


def function_graph(title: str, about: str, metric: str) -> Json:
    functions = q.rate(metric, f'{q.PICKED},function!=""')
    query = q.addressed(q.named(f"topk(10, {functions})"))
    lines = {"{{function}} in {{workload}} on {{instance}}": query}
    return graph(title, about, lines, NO_PROFILE, links=[WORKLOAD_LINK, *PAGE_LINKS])


def table(title: str, about: str, query: str, empty: str, labels: list[str], value: str) -> Json:
    columns = {
        "excludeByName": {"Time": True, "job": True},
        "indexByName": {name: index for index, name in enumerate([*labels, "Value"])},
        "renameByName": {"Value": value},
    }
    return {
        "type": "table",
        "title": title,
        # Some releases of Grafana ignore noValue in a table.
        "description": f"{about} If empty: {empty}",
        "datasource": DATASOURCE,
        "fieldConfig": {"defaults": {"noValue": empty}, "overrides": []},
        "options": {
            "frameIndex": 0,
            "showHeader": True,
            "sortBy": [{"displayName": value, "desc": True}],
        },
        "transformations": [{"id": "organize", "options": columns}],
        "targets": [{"refId": "A", "expr": query, "instant": True, "format": "table"}],
    }


def change_table(
    title: str, about: str, change: str, empty: str, labels: list[str], value: str
) -> Json:
    about += " The last 5 minutes against the same span $ago ago, summed over a pod's replicas."
    return table(title, about, q.largest_changes(change), empty, ["app", *labels], value)


def sources() -> Json:
    success = "perf_event_exporter_scrape_collector_success"
    counting = f'perf_event_status{{{q.NODES},collector="cgroup",state="counting"'
    evidence = {
        "the exporter": f"perf_event_exporter_build_info{{{q.NODES}}}",
        "--collector.scheduler": f'{success}{{{q.NODES},collector="scheduler"}} == 1',
        "--collector.profile": f'perf_sampler_stacks_total{{{q.NODES},sampler="cpu"}}',
        "hardware counters": f'{counting},event="cycles"}}',
        "the preset topdown": f'{counting},event="topdown_retiring"}}',
    }
    query = " or ".join(
        q.labelled(f"count(count by (instance) ({series})) or vector(0)", "source", source)
        for source, series in evidence.items()
    )
    about = "A node that lacks one of these is missing from the panels that need it."
    return table("What the nodes have", about, query, NO_NODE, ["source"], "nodes")


def findings_table() -> Json:
    panel = table(
        "Findings",
        "Why workloads are slow right now, worst first. A click on a row leads to the workload's "
        "page, which has the evidence and the next step.",
        q.findings(),
        NO_FINDING,
        ["workload", "instance", "cause", "culprit", "function", "cgroup", "address"],
        "seconds a second",
    )
    # A table's links take their values from its row.
    links = json.dumps([WORKLOAD_LINK, *PAGE_LINKS]).replace("__field.labels.", "__data.fields.")
    panel["fieldConfig"]["defaults"]["links"] = json.loads(links)
    panel["fieldConfig"]["overrides"] = [
        {"matcher": {"id": "byName", "options": name}, "properties": [{"id": key, "value": value}]}
        for names, key, value in (
            (("cgroup", "address"), "custom.hidden", True),
            (("culprit", "function"), "noValue", "-"),
        )
        for name in names
    ]
    panel["transformations"][0]["options"]["excludeByName"] |= dict.fromkeys(
        ("names", "namespace", "pod", "container", "slurm_job", "unit", "__name__"), True
    )
    return panel


def findings_timeline() -> Json:
    panel = graph(
        "Findings over time",
        "A bar for each finding, while it held.",
        {"{{workload}} on {{instance}}: {{finding}}": q.addressed(q.past_findings())},
        NO_FINDING,
        links=[WORKLOAD_LINK, *PAGE_LINKS],
        color={"mode": "fixed", "fixedColor": "orange"},
    )
    panel["type"] = "state-timeline"
    panel["options"]["legend"]["showLegend"] = False
    panel["options"] |= {"mergeValues": True, "rowHeight": 0.8, "showValue": "never"}
    return panel


def fleet() -> list[Json]:
    return [
        node_graph(
            "CPUs in use, by node",
            "By all workloads together. Click a line to pick its node.",
            q.cpu_use(q.NODES),
            NO_WORKLOAD,
        ),
        node_graph(
            "Waiting for a CPU, by node",
            "Threads that could run and have no CPU, on average.",
            q.waiting(q.NODES),
            NO_SCHEDULER,
        ),
        sources(),
    ]


def workloads() -> list[Json]:
    def counts(title: str, about: str, event: str) -> Json:
        return workload_graph(title, about, q.count_rate(event), NO_WORKLOAD, unit="cps")

    return [
        workload_graph(
            "CPUs in use", "Click a line to pick its workload.", q.cpu_use(), NO_WORKLOAD
        ),
        workload_graph(
            "Waiting for a CPU",
            "Threads that could run and have no CPU, on average. Time under a quota is not in it.",
            q.waiting(),
            NO_SCHEDULER,
        ),
        workload_graph(
            "Held by a quota",
            "Threads that their own CPU limit holds back, on average. The cure is a higher limit.",
            q.throttled(),
            NO_SCHEDULER,
        ),
        workload_graph(
            "Blocked on disk, memory or a lock",
            "Threads, on average. The locks are those of files and of the kernel.",
            f"sum without (reason) ({q.blocked(f'{q.PICKED},{q.STUCK}')})",
            "No thread was blocked on these, or --collector.scheduler is off.",
        ),
        counts(
            "Context switches",
            "Many for little CPU time point to locks or small I/O.",
            "context_switches",
        ),
        counts("CPU migrations", "Each one starts with cold caches.", "cpu_migrations"),
        counts("Page faults", "Mostly memory that is touched for the first time.", "page_faults"),
        counts(
            "Major page faults",
            "These wait for a disk. If they go on after the start, the workload lacks memory.",
            "major_faults",
        ),
    ]


def changes() -> list[Json]:
    return [
        change_table(
            "CPU use that grew",
            "A new app counts in full.",
            q.growth(q.cpu_use, q.COUNTING),
            f"None grew, or {NO_PAST}.",
            [],
            "more CPUs",
        ),
        change_table(
            "CPU use that fell",
            "An app that is stuck, or gets no requests, uses less.",
            q.decline(q.cpu_use),
            f"None fell, or {NO_PAST}.",
            [],
            "fewer CPUs",
        ),
        change_table(
            "Waits that grew",
            "Threads that wait for a CPU, their quota, a disk, memory or a kernel lock.",
            q.growth(q.time_lost, q.SCHEDULING, "reason"),
            f"None grew, --collector.scheduler is off, or {NO_PAST}.",
            ["reason"],
            "more threads",
        ),
        change_table(
            "Functions that grew",
            "One that was not among the hottest before counts in full.",
            q.growth(q.function_use, q.PROFILING, "function"),
            f"None grew, --collector.profile is off, or {NO_PAST}.",
            ["function"],
            "more CPUs",
        ),
    ]


def requests() -> list[Json]:
    empty = "None were timed, or --collector.requests is off."
    return [
        workload_graph("Requests", "That it answers, without HTTP/2 and streams.", q.requests(), empty, unit="reqps"),
        workload_graph(
            "Slowest requests",
            "The 99th percentile, long polls included. From classic buckets it is right only to a factor of 5.",
            q.slowest_requests(),
            empty,
            unit="s",
        ),
        workload_graph(
            "Waiting for servers",
            "Calls that wait for each server, on average, also those that hang.",
            q.waiting_for_servers(),
            empty,
            detail=", for {{peer}}",
        ),
        workload_graph("Time for each call", "The mean.", q.call_latency(), empty, detail=", to {{peer}}", unit="s"),
    ]


def waits() -> list[Json]:
    return [
        workload_graph(
            "Who held the CPU",
            "Threads that wait, on average. self: for the workload's other threads. workload: for "
            "a neighbour. system: for the kernel's threads, or for an idle CPU to wake.",
            f"sum without (culprit) ({q.delays()})",
            NO_SCHEDULER,
            detail=": {{by}}",
        ),
        workload_graph(
            "Culprits",
            "Threads that wait for each neighbour, on average.",
            q.delays(f'{q.PICKED},culprit!=""'),
            "Needs --collector.scheduler on the picked nodes, with max_culprits above 0.",
            detail=", behind {{culprit}}",
        ),
        workload_graph(
            "Longest waits for a CPU",
            "The 99th percentile. From classic buckets it is right only to a power of ten.",
            q.longest_waits(),
            "No thread waited, or --collector.scheduler or its histogram is off.",
            unit="s",
        ),
        workload_graph(
            "Blocked, by reason",
            "Sleeping threads, on average. Idle ones are in it, mostly as futex, poll and sleep, "
            "so look for the reason that grew.",
            q.blocked(),
            "No thread slept, or --collector.scheduler or its setting blocked is off.",
            detail=": {{reason}}",
        ),
    ]


def functions() -> list[Json]:
    return [
        function_graph(
            "Hottest functions",
            "CPUs in use in the function itself, without those that it calls. __other__ is the "
            "rest of a workload's functions. Click a line for the flame graphs.",
            "perf_sampled_cpu_seconds_total",
        ),
        function_graph(
            "Where threads sleep",
            "Sleeping threads, on average, idle ones and those that hang too.",
            "perf_sampled_off_cpu_seconds_total",
        ),
    ]


def hardware() -> list[Json]:
    ipc_of_nodes = q.ratio("instructions", "cycles", "by (instance)", q.NODES)
    ipc = q.named(f"bottomk(10, {q.ratio('instructions', 'cycles')})")
    parts = {
        "useful work": "topdown_retiring",
        "mispredicted": "topdown_bad_spec",
        "front end: fetching code": "topdown_fe_bound",
        "back end: memory or execution units": "topdown_be_bound",
        "the core's other thread": "topdown_smt_contention",
    }
    running, enabled = (
        f"sum by (instance, event_group) ({q.count_rate(f'time_{state}_seconds', q.NODES)})"
        for state in ("running", "enabled")
    )
    return [
        graph(
            "Instructions per cycle, by node",
            "The lowest.",
            {"{{instance}}": f"bottomk(10, {ipc_of_nodes})"},
            NO_PMU,
            links=[NODE_LINK],
        ),
        graph(
            "Instructions per cycle",
            "The lowest. If it falls while the code is unchanged, look for a neighbour's misses.",
            {"{{workload}} on {{instance}}": ipc},
            NO_PMU,
            links=[WORKLOAD_LINK],
        ),
        workload_graph(
            "Cache misses per 1,000 instructions",
            "Of the last level on Intel, L2 on AMD, and mostly L1 on Arm.",
            f"1000 * {q.ratio('cache_misses', 'instructions')}",
            NO_PMU,
        ),
        graph(
            "Top-down",
            "What became of the pipeline's slots, for the picked workloads together.",
            {name: q.topdown(event) for name, event in parts.items()},
            NO_TOPDOWN,
            unit="percentunit",
            max=1,
            custom={"stacking": {"mode": "normal"}, "fillOpacity": 60},
        ),
        workload_graph(
            "Bound by the back end",
            "The share of slots that waited for memory or for execution units.",
            q.ratio("topdown_be_bound", "slots"),
            NO_TOPDOWN,
            unit="percentunit",
        ),
        graph(
            "Time on the PMU",
            "On the worst node. The rest is estimated.",
            {"{{event_group}}": f"min by (event_group) ({running} / ({enabled} > 0))"},
            NO_PMU,
            unit="percentunit",
        ),
    ]


def trust() -> list[Json]:
    not_counted = f'perf_event_status{{{q.NODES},state!="counting"}}'
    limits = f"perf_event_exporter_limit_reached{{{q.NODES}}}"
    lost = q.rate("perf_sampler_lost_total", q.NODES)
    return [
        table(
            "Events that are not counted",
            "On a VM, hardware events are mostly unsupported. A node's own page has the remedy.",
            f"count by (event, state) (count by (event, state, instance) ({not_counted}))",
            "All are counted.",
            ["event", "state"],
            "nodes",
        ),
        graph(
            "Limits reached",
            "Nodes on which a limit keeps something out. The log says what to raise.",
            {"{{limit}}": f"sum by (limit) ({limits})"},
            NO_NODE,
        ),
        graph(
            "Samples lost",
            "The sampler's totals are too low by these.",
            {"{{sampler}}": f"sum by (sampler) ({lost})"},
            "Needs --collector.profile, or another sampler.",
            unit="cps",
        ),
    ]


def lay_out(rows: list[tuple[str, int, bool, list[Json]]]) -> list[Json]:
    """Each row has a title, its number of columns, whether it starts collapsed, and its panels."""
    laid_out: list[Json] = []
    ids = itertools.count(1)
    top = 0
    for title, columns, collapsed, panels in rows:
        row: Json = {"id": next(ids), "type": "row", "title": title, "collapsed": collapsed}
        row["gridPos"] = {"x": 0, "y": top, "w": GRID_WIDTH, "h": 1}
        width = GRID_WIDTH // columns
        for index, panel in enumerate(panels):
            x, y = index % columns * width, top + 1 + index // columns * PANEL_HEIGHT
            panel.update(id=next(ids), gridPos={"x": x, "y": y, "w": width, "h": PANEL_HEIGHT})
        # Grafana keeps the panels of a collapsed row inside it, and those of an open one after it.
        if collapsed:
            laid_out.append({**row, "panels": panels})
            top += 1
        else:
            laid_out += [{**row, "panels": []}, *panels]
            top = panels[-1]["gridPos"]["y"] + PANEL_HEIGHT
    return laid_out


def variables() -> list[Json]:
    found: list[Json] = [{"name": "datasource", "type": "datasource", "query": "prometheus"}]
    earlier: list[str] = []
    for label in ("instance", "namespace", "pod", "container", "unit", "slurm_job", "cgroup"):
        series = f"perf_cgroup_start_time_seconds{{{','.join(earlier)}}}"
        found.append(
            {
                "name": label,
                "type": "query",
                "datasource": DATASOURCE,
                "query": f"label_values({series}, {label})",
                "refresh": 2,  # when the time range changes
                "sort": 1,  # alphabetically
                "multi": True,
                "includeAll": True,
                "allValue": ".*",  # also what lacks the label
                "current": {"text": "All", "value": "$__all"},
            }
        )
        earlier.append(f'{label}=~"${label}"')
    distances = ("10m", "1h", "6h", "1d", "7d")
    ago = {
        "name": "ago",
        "label": "compare with",
        "type": "custom",
        "query": ",".join(distances),
        "options": [{"text": distance, "value": distance} for distance in distances],
        "current": {"text": "1h", "value": "1h"},
    }
    return [*found, ago]


def dashboard() -> Json:
    rows = [
        ("Why workloads are slow", 2, False, [findings_table(), findings_timeline()]),
        ("Fleet", 3, False, fleet()),
        ("Workloads", 4, False, workloads()),
        ("What changed since $ago ago", 2, False, changes()),
        ("Requests, and the servers behind", 2, False, requests()),
        ("Cause: waiting and blocked", 2, False, waits()),
        ("Cause: functions", 2, False, functions()),
        ("Cause: hardware (most VMs have no counters)", 3, True, hardware()),
        ("Can the numbers be trusted?", 3, False, trust()),
    ]
    return {
        "uid": UID,
        "title": "perf events",
        "schemaVersion": 36,
        "graphTooltip": 1,  # one crosshair in all panels
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": variables()},
        "panels": lay_out(rows),
    }


if __name__ == "__main__":
    print(json.dumps(dashboard(), indent=2))
