# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
tests:
  - name: ratios leave out a node that lacks one event, and sum the kinds of core
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_instructions_total{instance="a",cgroup="/1",namespace="n",pod="p",pmu="cpu_core"}', values: 0+90000x10}
      - {series: 'perf_cgroup_instructions_total{instance="a",cgroup="/1",namespace="n",pod="p",pmu="cpu_atom"}', values: 0+30000x10}
      - {series: 'perf_cgroup_cycles_total{instance="a",cgroup="/1",namespace="n",pod="p",pmu="cpu_core"}', values: 0+30000x10}
      - {series: 'perf_cgroup_cycles_total{instance="a",cgroup="/1",namespace="n",pod="p",pmu="cpu_atom"}', values: 0+30000x10}
      - {series: 'perf_cgroup_cache_misses_total{instance="a",cgroup="/1",namespace="n",pod="p"}', values: 0+600x10}
      - {series: 'perf_cgroup_instructions_total{instance="b",cgroup="/2",namespace="n",pod="p"}', values: 0+600000x10}
      - {series: 'perf_cgroup_cycles_total{instance="c",cgroup="/3",namespace="n",pod="p"}', values: 0+600000x10}
      - {series: 'perf_cgroup_instructions_total{instance="a",cgroup="/idle",namespace="n",pod="idle"}', values: 5x10}
      - {series: 'perf_cgroup_cycles_total{instance="a",cgroup="/idle",namespace="n",pod="idle"}', values: 5x10}
    promql_expr_test:
      - expr: round(pod:perf_ipc:rate5m, 0.0001)
        eval_time: 10m
        exp_samples: [{labels: '{namespace="n",pod="p"}', value: 2}]
      - expr: pod:perf_mpki:rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{namespace="n",pod="p"}', value: 5}]

  - name: a pod counts once beside its sidecar, a culprit's victims add up, and idle sleep is left out
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/1",namespace="n",pod="p"}', values: 0+30x10}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/2",namespace="n",pod="p"}', values: 0+15x10}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/3",unit="u"}', values: 0+60x10}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="sidecar",cgroup="/../1",namespace="n",pod="p"}', values: 0+30x10}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/1",by="workload",culprit="u"}', values: 0+15x10}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/2",by="workload",culprit="u"}', values: 0+30x10}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/2",by="self"}', values: 0+30x10}
      - {series: 'perf_cgroup_blocked_seconds_total{cgroup="/1",reason="disk"}', values: 0+30x10}
      - {series: 'perf_cgroup_blocked_seconds_total{cgroup="/1",reason="poll"}', values: 0+600x10}
    promql_expr_test:
      - expr: pod:perf_cpu_seconds:rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{namespace="n",pod="p"}', value: 0.75}]
      - expr: instance:perf_cpu_seconds:rate5m{instance="a"} + 0
        eval_time: 10m
        exp_samples: [{labels: '{instance="a"}', value: 1.75}]
      - expr: culprit:perf_runqueue_delay_seconds:rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{instance="a",culprit="u"}', value: 0.75}]
      - expr: cgroup_reason:perf_blocked_seconds:rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{cgroup="/1",reason="disk"}', value: 0.5}]

  - name: top-down's parts are shares of the slots
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_slots_total{cgroup="/1"}', values: 0+1920x10}
      - {series: 'perf_cgroup_topdown_retiring_total{cgroup="/1"}', values: 0+960x10}
      - {series: 'perf_cgroup_topdown_bad_spec_total{cgroup="/1"}', values: 0+60x10}
      - {series: 'perf_cgroup_topdown_fe_bound_total{cgroup="/1"}', values: 0+240x10}
      - {series: 'perf_cgroup_topdown_be_bound_total{cgroup="/1"}', values: 0+480x10}
      - {series: 'perf_cgroup_topdown_smt_contention_total{cgroup="/1"}', values: 0+180x10}
      - {series: 'perf_cgroup_slots_total{cgroup="/idle"}', values: 5x10}
      - {series: 'perf_cgroup_topdown_retiring_total{cgroup="/idle"}', values: 5x10}
    promql_expr_test:
      - expr: 32 * cgroup_part:perf_topdown:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - {labels: '{cgroup="/1",part="retiring"}', value: 16}
          - {labels: '{cgroup="/1",part="bad_spec"}', value: 1}
          - {labels: '{cgroup="/1",part="fe_bound"}', value: 4}
          - {labels: '{cgroup="/1",part="be_bound"}', value: 8}
          - {labels: '{cgroup="/1",part="smt_contention"}', value: 3}

  - name: a function that a rollout made dearer alerts; more load, a new job and new nodes don't
    interval: 1m
    input_series:
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/old",namespace="n",pod="web-7c9f8d6b54-x2x4z",container="c",function="same"}', values: 0+45x70}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/old",namespace="n",pod="web-7c9f8d6b54-x2x4z",container="c",function="parse"}', values: 0+15x70}
      - {series: 'perf_sampled_cpu_seconds_total{instance="b",cgroup="/new",namespace="n",pod="web-5d8b7f9c6-qq7pl",container="c",function="same"}', values: _x70 0+45x30}
      - {series: 'perf_sampled_cpu_seconds_total{instance="b",cgroup="/new",namespace="n",pod="web-5d8b7f9c6-qq7pl",container="c",function="parse"}', values: _x70 0+75x30}
      - {series: 'perf_sampled_cpu_seconds_total{instance="b",cgroup="/load",container="redis",function="get"}', values: 0+30x70 2220+120x29}
      - {series: 'perf_sampled_cpu_seconds_total{instance="b",cgroup="/load",container="redis",function="__other__"}', values: 0+30x70 2220+120x29}
      - {series: 'perf_sampled_cpu_seconds_total{instance="b",cgroup="/job",unit="backup.service",function="deflate"}', values: _x70 0+60x30}
      - {series: 'perf_sampled_cpu_seconds_total{instance="fresh",cgroup="/busy",function="f"}', values: _x70 0+60x30}
      - {series: 'perf_sampled_cpu_seconds_total{instance="just-begun",cgroup="/steady",function="f"}', values: _x38 0+60x62}
    promql_expr_test:
      - expr: app_function:perf_cpu_seconds:growth1h + 0
        eval_time: 100m
        exp_samples:
          - {labels: '{namespace="n",app="n/web/c",function="parse"}', value: 1}
          - {labels: '{app="redis on b",function="get"}', value: 1.5}
          - {labels: '{app="backup.service on b",function="deflate"}', value: 1}
    alert_rule_test:
      - eval_time: 100m
        alertname: PerfFunctionGrew
        exp_alerts:
          - exp_labels: {severity: info, namespace: "n", app: n/web/c, function: parse}
            exp_annotations:
              summary: parse in n/web/c takes 1.00 CPUs more than an hour ago.

  - name: a function that only came out of __other__ with more load doesn't alert; a new hot one does
    interval: 1m
    input_series:
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/load",function="get"}', values: 0+15x70 1110+60x29}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/load",function="set"}', values: _x70 0+60x30}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/load",function="__other__"}', values: 0+30x70 2160+60x29}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/slow",function="get"}', values: 0+7.5x100}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/slow",function="scan"}', values: _x70 0+60x30}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/slow",function="__other__"}', values: 0+45x100}
    alert_rule_test:
      - eval_time: 100m
        alertname: PerfFunctionGrew
        exp_alerts:
          - exp_labels: {severity: info, app: /slow on a, function: scan}
            exp_annotations:
              summary: scan in /slow on a takes 0.88 CPUs more than an hour ago.

  - name: a finding that lasts alerts, however small, unless another alert has it
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/db",unit="db.service",cause="stuck",function="ProcSleep"}', values: 4x100}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/brief",cause="disk"}', values: _x97 1x3}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/ended",cause="disk"}', values: 1x90 stale}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/small",container="redis",cause="neighbour",culprit="backup"}', values: 0.01x100}
      # PerfNoisyNeighbour is pending for this one's neighbour, and knows nothing of its disk.
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/noisy"}', values: 0x90 30+30x9}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/noisy",by="self"}', values: 0x100}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/noisy",cause="neighbour",culprit="backup"}', values: _x91 0.5x9}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/noisy",cause="disk",culprit="backup"}', values: _x91 0.25x9}
      # PerfFunctionGrew fires for parse in the app n/web/c, and not in n/api/c.
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/web",namespace="n",pod="web-5d8b7f9c6-qq7pl",container="c",function="same"}', values: 0+45x100}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/web",namespace="n",pod="web-5d8b7f9c6-qq7pl",container="c",function="parse"}', values: _x70 0+60x30}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/web",namespace="n",pod="web-5d8b7f9c6-qq7pl",container="c",cause="function",function="parse"}', values: _x71 1x29}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/api",namespace="n",pod="api-0",container="c",cause="function",function="parse"}', values: _x71 0.1x29}
    alert_rule_test:
      - eval_time: 100m
        alertname: PerfWorkloadSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /db, unit: db.service, cause: stuck, function: ProcSleep}
            exp_annotations:
              summary: 'db.service on a loses 4.00 s a second. Cause: stuck; function: ProcSleep.'
              description: Its exporter has the evidence and the next step, at /why?cgroup=%2Fdb
          - exp_labels: {severity: warning, instance: a, cgroup: /small, container: redis, cause: neighbour, culprit: backup}
            exp_annotations:
              summary: 'redis on a loses 0.01 s a second. Cause: neighbour; culprit: backup.'
              description: Its exporter has the evidence and the next step, at /why?cgroup=%2Fsmall
          - exp_labels: {severity: warning, instance: a, cgroup: /noisy, cause: disk, culprit: backup}
            exp_annotations:
              summary: '/noisy on a loses 0.25 s a second. Cause: disk; culprit: backup.'
              description: Its exporter has the evidence and the next step, at /why?cgroup=%2Fnoisy
          - exp_labels: {severity: warning, instance: a, cgroup: /api, namespace: "n", pod: api-0, container: c, cause: function, function: parse}
            exp_annotations:
              summary: 'n/api-0/c on a loses 0.10 s a second. Cause: function; function: parse.'
              description: Its exporter has the evidence and the next step, at /why?cgroup=%2Fapi

  - name: an alert calls a pod's container, a Docker container and a unit by name
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/1",namespace="shop",pod="web-0",container="c"}', values: 0+30x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/1",namespace="shop",pod="web-0",container="c",by="self"}', values: 0x30}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/2",container="redis"}', values: 0+30x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/2",container="redis",by="self"}', values: 0x30}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/3",unit="db.service"}', values: 0+30x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/3",unit="db.service",by="self"}', values: 0x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: PerfNoisyNeighbour
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /1, namespace: shop, pod: web-0, container: c}
            exp_annotations: {summary: shop/web-0/c on a waits 0.50 s a second for CPUs that other workloads hold.}
          - exp_labels: {severity: warning, instance: a, cgroup: /2, container: redis}
            exp_annotations: {summary: redis on a waits 0.50 s a second for CPUs that other workloads hold.}
          - exp_labels: {severity: warning, instance: a, cgroup: /3, unit: db.service}
            exp_annotations: {summary: db.service on a waits 0.50 s a second for CPUs that other workloads hold.}

  - name: a job that was over before its first scrape has its total
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_cpu_clock_seconds_total{cgroup="/job"}', values: _x100 7 7 stale}
      - {series: 'perf_cgroup_start_time_seconds{cgroup="/job"}', values: _x100 5990 5990 stale}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{cgroup="/old"}', values: 1000+30x120}
      - {series: 'perf_cgroup_start_time_seconds{cgroup="/old"}', values: 0x120}
    promql_expr_test:
      - expr: cgroup:perf_cpu_seconds:increase1h + 0
        eval_time: 2h
        exp_samples: [{labels: '{cgroup="/job"}', value: 7}, {labels: '{cgroup="/old"}', value: 1800}]

  - name: the runs of a timer's job add up, and each drops out an hour after it began
    interval: 30s
    input_series:
      - {series: 'perf_cgroup_cpu_clock_seconds_total{cgroup="/timer"}', values: _x200 0.5x9 stale 0.5x9 stale 0.5x9 stale}
      - {series: 'perf_cgroup_start_time_seconds{cgroup="/timer"}', values: _x200 5990x9 stale 6320x9 stale 6650x9 stale}
      # The exporter restarts at 100m. The first run counts from the window's start.
      - {series: 'perf_cgroup_cpu_clock_seconds_total{cgroup="/service",cpu="0"}', values: 0+10x199 10+10x200}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{cgroup="/service",cpu="1"}', values: 0+5x199 5+5x200}
      - {series: 'perf_cgroup_start_time_seconds{cgroup="/service"}', values: 0x199 5970x200}
    promql_expr_test:
      - {expr: 'sum(cgroup:perf_cpu_seconds:increase1h{cgroup="/timer"})', eval_time: 102m, exp_samples: [{value: 0.5}]}
      - {expr: 'sum(cgroup:perf_cpu_seconds:increase1h{cgroup="/timer"})', eval_time: 108m, exp_samples: [{value: 1}]}
      - {expr: 'sum(cgroup:perf_cpu_seconds:increase1h{cgroup="/timer"})', eval_time: 113m, exp_samples: [{value: 1.5}]}
      - {expr: 'sum(cgroup:perf_cpu_seconds:increase1h{cgroup="/timer"})', eval_time: 162m, exp_samples: [{value: 1}]}
      # Of the true 1800, it lacks what came between the last evaluation and the restart, and with
      # Prometheus 3 the window's first minute.
      - expr: count(cgroup:perf_cpu_seconds:increase1h{cgroup="/service"} >= 1740 <= 1800)
        eval_time: 2h
        exp_samples: [{value: 1}]

  - name: beside a sidecar that sees one of a pod's containers, its ratios and functions count once
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_instructions_total{instance="node",cgroup="/1",namespace="n",pod="p"}', values: 0+180000x10}
      - {series: 'perf_cgroup_cycles_total{instance="node",cgroup="/1",namespace="n",pod="p"}', values: 0+60000x10}
      - {series: 'perf_cgroup_cache_misses_total{instance="node",cgroup="/1",namespace="n",pod="p"}', values: 0+60x10}
      - {series: 'perf_cgroup_instructions_total{instance="node",cgroup="/2",namespace="n",pod="p"}', values: 0+60000x10}
      - {series: 'perf_cgroup_cycles_total{instance="node",cgroup="/2",namespace="n",pod="p"}', values: 0+60000x10}
      - {series: 'perf_cgroup_cache_misses_total{instance="node",cgroup="/2",namespace="n",pod="p"}', values: 0+1140x10}
      - {series: 'perf_cgroup_instructions_total{instance="sidecar",cgroup="/../1",namespace="n",pod="p"}', values: 0+180000x10}
      - {series: 'perf_cgroup_cycles_total{instance="sidecar",cgroup="/../1",namespace="n",pod="p"}', values: 0+60000x10}
      - {series: 'perf_cgroup_cache_misses_total{instance="sidecar",cgroup="/../1",namespace="n",pod="p"}', values: 0+60x10}
      - {series: 'perf_sampled_cpu_seconds_total{instance="node",cgroup="/1",namespace="n",pod="p",container="c",function="f"}', values: 0+30x10}
      - {series: 'perf_sampled_cpu_seconds_total{instance="node",cgroup="/3",unit="u",function="g"}', values: 0+15x10}
      - {series: 'perf_sampled_cpu_seconds_total{instance="sidecar",cgroup="/../1",namespace="n",pod="p",container="c",function="f"}', values: 0+30x10}
      - {series: 'perf_sampled_cpu_seconds_total{instance="alone",cgroup="/../1",namespace="n",pod="q",container="c",function="f"}', values: 0+45x10}
    promql_expr_test:
      - {expr: 'sum(round(pod:perf_ipc:rate5m, 0.0001))', eval_time: 10m, exp_samples: [{value: 2}]}
      - {expr: 'sum(round(pod:perf_mpki:rate5m, 0.0001))', eval_time: 10m, exp_samples: [{value: 5}]}
      - expr: sum by (app) (instance_app_function:perf_cpu_seconds:rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{app="n/p/c"}', value: 0.5}
          - {labels: '{app="n/q/c"}', value: 0.75}
          - {labels: '{app="u on node"}', value: 0.25}

  - name: IPC alerts for a busy cgroup that misses the cache more, and for no other
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_cycles_total{cgroup="/hurt"}', values: 0+1000x120}
      - {series: 'perf_cgroup_instructions_total{cgroup="/hurt"}', values: 0+2000x90 180500+500x29}
      - {series: 'perf_cgroup_cache_misses_total{cgroup="/hurt"}', values: 0+10x120}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{cgroup="/hurt"}', values: 0+60x120}
      - {series: 'perf_cgroup_cycles_total{cgroup="/quiet"}', values: 0+1000x120}
      - {series: 'perf_cgroup_instructions_total{cgroup="/quiet"}', values: 0+2000x90 180500+500x29}
      - {series: 'perf_cgroup_cache_misses_total{cgroup="/quiet"}', values: 0+10x120}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{cgroup="/quiet"}', values: 0+1x120}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}
      - expr: count by (alertname, cgroup) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples: [{labels: '{alertname="PerfIpcCollapsed",cgroup="/hurt"}', value: 1}]

  - name: a victim alerts and names its culprit; the culprit, a crowded cgroup and an idle one don't
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/db"}', values: 0+9x30}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/db"}', values: 0+31x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/db",by="self"}', values: 0+1x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/db",by="workload",culprit="cron.service"}', values: 0+27x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/db",by="workload",culprit="web"}', values: 0+3x30}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/cron"}', values: 0+105x30}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/cron"}', values: 0+128x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/cron",by="self"}', values: 0+110x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/cron",by="workload",culprit="db"}', values: 0+18x30}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/threads"}', values: 0+60x30}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/threads"}', values: 0+61x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/threads",by="self"}', values: 0+60x30}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/idle"}', values: 0+0.1x30}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/idle"}', values: 0+2x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/idle",by="self"}', values: 0+0x30}
      # Each minute a new job, whose series never grows.
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/api"}', values: 0+9x30}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/api"}', values: 0+30x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/api",by="self"}', values: 0+0x30}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/api",by="workload",culprit="job-29"}', values: _x29 29 29}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/api",by="workload",culprit="web"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: PerfNoisyNeighbour
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /db}
            exp_annotations:
              summary: /db on a waits 0.50 s a second for CPUs that other workloads hold, above all cron.service.
          - exp_labels: {severity: warning, instance: a, cgroup: /api}
            exp_annotations:
              summary: /api on a waits 0.50 s a second for CPUs that other workloads hold.

  - name: the exporter's own troubles alert, and a VM without a PMU doesn't
    interval: 1m
    input_series:
      - {series: 'perf_event_status{instance="vm",collector="cpu",state="unsupported"}', values: 1x40}
      - {series: 'perf_event_status{instance="zen",collector="self",state="starved"}', values: 1x40}
      - {series: 'perf_event_status{instance="typo",collector="cpu",event="oom_mark_victm",state="unsupported"}', values: 1x40}
      - {series: 'perf_event_tracepoint_missing{instance="typo",collector="cpu",event="oom_mark_victm"}', values: 1x40}
      - {series: 'perf_event_exporter_scrape_collector_success{instance="vm",collector="cpu"}', values: 1x40}
      - {series: 'perf_event_exporter_limit_reached{instance="vm",limit="series"}', values: 0x40}
      - {series: 'perf_sampler_lost_total{instance="vm",sampler="s"}', values: 0+1x40}
      - {series: 'perf_sampler_samples_total{instance="vm",sampler="s"}', values: 0+1000x40}
      - {series: 'perf_event_status{instance="bad",collector="cpu",state="starved"}', values: 1x40}
      - {series: 'perf_event_exporter_scrape_collector_success{instance="bad",collector="cgroup"}', values: 0x40}
      - {series: 'perf_event_exporter_config_last_reload_successful{instance="bad"}', values: 0x40}
      - {series: 'perf_event_exporter_limit_reached{instance="bad",limit="series"}', values: 1x40}
      - {series: 'perf_sampler_lost_total{instance="bad",sampler="s"}', values: 0+100x40}
      - {series: 'perf_sampler_samples_total{instance="bad",sampler="s"}', values: 0+1000x40}
      - {series: 'perf_cgroup_time_enabled_seconds_total{instance="bad",event_group="ipc"}', values: 0+60x40}
      - {series: 'perf_cgroup_time_running_seconds_total{instance="bad",event_group="ipc"}', values: 0+6x40}
      - {series: 'perf_cgroup_time_enabled_seconds_total{instance="vm",event_group="ipc"}', values: 0+60x40}
      - {series: 'perf_cgroup_time_running_seconds_total{instance="vm",event_group="ipc"}', values: 0+30x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="PerfEventsNotCounted",instance="bad"}', value: 2}
          - {labels: '{alertname="PerfEventsNotCounted",instance="typo"}', value: 1}
          - {labels: '{alertname="PerfCoverageLow",instance="bad"}', value: 1}
          - {labels: '{alertname="PerfSamplesLost",instance="bad"}', value: 1}
          - {labels: '{alertname="PerfLimitReached",instance="bad"}', value: 1}
          - {labels: '{alertname="PerfReloadFailed",instance="bad"}', value: 1}
