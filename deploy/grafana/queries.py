"""The pieces of PromQL that the dashboard's panels share.

A workload is one cgroup, under the name that the label `culprit` gives it. An app is what outlasts
a rollout: one container of all the replicas of a pod, or else one workload on one node.
"""

from collections.abc import Callable

NODES = 'instance=~"$instance"'
APPS = 'namespace=~"$namespace",container=~"$container",unit=~"$unit",slurm_job=~"$slurm_job"'
PICKED = f'{NODES},pod=~"$pod",{APPS},cgroup=~"$cgroup"'

RECENT = "[$__rate_interval]"
NOW = "[5m]"
BEFORE = "[5m] offset $ago"

# Above 0 on the nodes where that part of the exporter runs.
COUNTING = 'perf_event_exporter_scrape_collector_success{collector="cgroup"}'
SCHEDULING = 'perf_event_exporter_scrape_collector_success{collector="scheduler"}'
PROFILING = 'perf_sampler_stacks_total{sampler="cpu"}'

# Idle threads sleep for the other reasons too.
STUCK = 'reason=~"disk|memory|lock"'

# namespace/pod/container, less what Kubernetes adds to a replica's name, which has no vowels.
REPLICA = "([^/]+/[^/]+?)(?:(?:-[^aeiou/-]{6,10})?-[^aeiou/-]{5})?(/.*)?"

# Takes label matchers and a range, and gives a query.
Measure = Callable[[str, str], str]


def rate(metric: str, matchers: str = PICKED, window: str = RECENT) -> str:
    return f"rate({metric}{{{matchers}}}{window})"


def count_rate(event: str, matchers: str = PICKED, window: str = RECENT) -> str:
    """One series for each cgroup, also with `per_cpu` and on hybrid CPUs."""
    return f"sum without (cpu, pmu) ({rate(f'perf_cgroup_{event}_total', matchers, window)})"


def cpu_use(matchers: str = PICKED, window: str = RECENT) -> str:
    return count_rate("cpu_clock_seconds", matchers, window)


def waiting(matchers: str = PICKED, window: str = RECENT) -> str:
    """Prometheus keeps either the classic or the native form of a histogram."""
    classic = rate("perf_cgroup_runqueue_wait_seconds_sum", matchers, window)
    native = rate("perf_cgroup_runqueue_wait_seconds", matchers, window)
    return f"({classic} or histogram_sum({native}))"


def longest_waits() -> str:
    forms = ("perf_cgroup_runqueue_wait_seconds_bucket", "perf_cgroup_runqueue_wait_seconds")
    return " or ".join(f"histogram_quantile(0.99, {rate(form)}) > 0" for form in forms)


def throttled(matchers: str = PICKED, window: str = RECENT) -> str:
    return rate("perf_cgroup_runqueue_throttled_seconds_total", matchers, window)


def delays(matchers: str = PICKED) -> str:
    return rate("perf_cgroup_runqueue_delay_seconds_total", matchers)


def blocked(matchers: str = PICKED, window: str = RECENT) -> str:
    return rate("perf_cgroup_blocked_seconds_total", matchers, window)


def time_lost(matchers: str, window: str) -> str:
    for_a_cpu = labelled(waiting(matchers, window), "reason", "waiting for a CPU")
    by_a_quota = labelled(throttled(matchers, window), "reason", "held by a quota")
    return f"({for_a_cpu} or {by_a_quota} or {blocked(f'{matchers},{STUCK}', window)})"


def requests() -> str:
    classic = rate("perf_cgroup_request_seconds_count")
    return f"({classic} or histogram_count({rate('perf_cgroup_request_seconds')})) > 0"


def slowest_requests() -> str:
    forms = ("perf_cgroup_request_seconds_bucket", "perf_cgroup_request_seconds")
    return " or ".join(f"histogram_quantile(0.99, {rate(form)}) > 0" for form in forms)


def waiting_for_servers() -> str:
    return f"{rate('perf_cgroup_call_seconds_total')} > 0"


def call_latency() -> str:
    return f"{rate('perf_cgroup_call_seconds_total')} / ({rate('perf_cgroup_calls_total')} > 0)"


def function_use(matchers: str, window: str) -> str:
    return rate("perf_sampled_cpu_seconds_total", f'{matchers},function!~"|__other__"', window)


def findings() -> str:
    return addressed(named(f"topk(50, perf_cgroup_finding{{{PICKED}}})"))


def past_findings() -> str:
    """1 while it holds, with the label `finding`. It looks back a step, so that no short one is missed."""
    worst = named(f"topk(20, max_over_time(perf_cgroup_finding{{{PICKED}}}{RECENT}))")
    return f'label_join({worst} >= bool 0, "finding", " ", "cause", "culprit", "function")'


def ratio(part: str, whole: str, grouping: str = "without ()", matchers: str = PICKED) -> str:
    """Takes only the cgroups that have both events, so it stays right where nodes lack one."""
    above, below = count_rate(part, matchers), count_rate(whole, matchers)
    return f"sum {grouping} ({above} and {below}) / (sum {grouping} ({below} and {above}) > 0)"


def topdown(part: str) -> str:
    """Its share of all slots, also of those on CPUs that lack this part, so the shares sum to 1."""
    slots = f"{count_rate('slots')} and {count_rate('topdown_retiring')}"
    return f"sum({count_rate(part)}) / (sum({slots}) > 0)"


def labelled(query: str, label: str, value: str) -> str:
    return f'label_replace({query}, "{label}", "{value}", "", "")'


def named(query: str) -> str:
    """Adds the label `workload`: the names that the cgroup has, or else its path."""
    names = '"namespace", "pod", "container", "slurm_job", "unit"'
    query = f'label_join({query}, "names", "/", {names})'
    query = f'label_replace({query}, "workload", "$1", "cgroup", "(.*)")'
    return f'label_replace({query}, "workload", "$1", "names", "/*([^/].*?)/*")'


def addressed(query: str) -> str:
    """Adds the label `address`. The chart's `instance` is a node's name, without the port."""
    query = f'label_replace({query}, "address", "$1:9465", "instance", "(.*)")'
    return f'label_replace({query}, "address", "$1", "instance", "(.*:[0-9]+)")'


def by_app(query: str, *labels: str) -> str:
    """A pod's container counts once, also where a sidecar and the DaemonSet both see it."""
    query = f'label_join({named(query)}, "app", " on ", "workload", "instance")'
    query = f'label_replace({query}, "app", "$1$2", "workload", "{REPLICA}")'
    kept = ", ".join(("job", "app", *labels))
    once = f"max without (instance) (sum by ({kept}, workload, instance) ({query}))"
    return f"sum by ({kept}) ({once})"


def growth(measure: Measure, is_measuring: str, *labels: str) -> str:
    """What is new counts in full, but only on nodes that have a past.

    It must span the earlier window: a rate over a part of that is too low, and looks like growth.
    """
    has_past = f"last_over_time(({is_measuring} offset 5m)[1m:1m] offset $ago) > 0"
    now = measure(APPS, NOW)
    new = f"{now} and on (job, instance) {has_past}"
    before = f"{measure(APPS, BEFORE)} and on (job, instance) {has_past}"
    return f"{by_app(now, *labels)} - {by_app(before, *labels)} or {by_app(new, *labels)}"


def decline(measure: Measure) -> str:
    return f"{by_app(measure(APPS, BEFORE))} - {by_app(measure(APPS, NOW))}"


def largest_changes(change: str) -> str:
    """Picking a pod or a node picks its apps whole, since an app's past may lie in other pods."""
    picked = by_app(f"perf_cgroup_start_time_seconds{{{PICKED}}}")
    return f"topk(10, ({change}) > 0 and on (job, app) {picked})"
