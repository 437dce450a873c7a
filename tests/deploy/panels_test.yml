# For promtool, once monitoring.py has put each panel's query in place of its title in double angle
# brackets. #N picks a further query of the panel, and |NAME=VALUE sets a variable.
evaluation_interval: 5m
tests:
  - name: the table has the findings that hold, and the timeline one that ended within the step too
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/1",namespace="shop",pod="web-0",container="c",cause="neighbour",culprit="backup"}', values: 0.5x10}
      - {series: 'perf_cgroup_finding{instance="b:80",cgroup="/2",unit="db.service",cause="stuck",function="ProcSleep"}', values: 4x10}
      - {series: 'perf_cgroup_finding{instance="a",cgroup="/3",cause="disk"}', values: _x7 0.25 stale}
    promql_expr_test:
      - expr: 'sum by (workload, address, cause, culprit, function) (<<Findings>>)'
        eval_time: 10m
        exp_samples:
          - {labels: '{workload="shop/web-0/c",address="a:9465",cause="neighbour",culprit="backup"}', value: 0.5}
          - {labels: '{workload="db.service",address="b:80",cause="stuck",function="ProcSleep"}', value: 4}
      - expr: 'sum by (workload) (<<Findings|namespace=shop>>)'
        eval_time: 10m
        exp_samples: [{labels: '{workload="shop/web-0/c"}', value: 0.5}]
      - expr: 'sum by (workload, finding) (<<Findings over time>>)'
        eval_time: 10m
        exp_samples:
          - {labels: '{workload="shop/web-0/c",finding="neighbour backup "}', value: 1}
          - {labels: '{workload="db.service",finding="stuck  ProcSleep"}', value: 1}
          - {labels: '{workload="/3",finding="disk  "}', value: 1}

  - name: requests and calls, of which those to one server hang
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_request_seconds_count{instance="a",cgroup="/web"}', values: 0+600x10}
      - {series: 'perf_cgroup_request_seconds_count{instance="a",cgroup="/idle"}', values: 0x10}
      - {series: 'perf_cgroup_request_seconds_bucket{instance="a",cgroup="/web",le="0.5"}', values: 0+300x10}
      - {series: 'perf_cgroup_request_seconds_bucket{instance="a",cgroup="/web",le="+Inf"}', values: 0+600x10}
      - {series: 'perf_cgroup_calls_total{instance="a",cgroup="/web",peer="db"}', values: 0+120x10}
      - {series: 'perf_cgroup_call_seconds_total{instance="a",cgroup="/web",peer="db"}', values: 0+30x10}
      - {series: 'perf_cgroup_calls_total{instance="a",cgroup="/web",peer="hung"}', values: 7x10}
      - {series: 'perf_cgroup_call_seconds_total{instance="a",cgroup="/web",peer="hung"}', values: 0+240x10}
    promql_expr_test:
      - expr: 'sum by (workload) (<<Requests>>)'
        eval_time: 10m
        exp_samples: [{labels: '{workload="/web"}', value: 10}]
      - expr: 'sum by (workload) (<<Slowest requests>>)'
        eval_time: 10m
        exp_samples: [{labels: '{workload="/web"}', value: 0.5}]
      - expr: 'sum by (peer) (<<Waiting for servers>>)'
        eval_time: 10m
        exp_samples: [{labels: '{peer="db"}', value: 0.5}, {labels: '{peer="hung"}', value: 4}]
      - expr: 'sum by (peer) (<<Time for each call>>)'
        eval_time: 10m
        exp_samples: [{labels: '{peer="db"}', value: 0.25}]

  - name: a workload's CPUs are summed, and each panel shows its own state
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/1",container="db",cpu="0"}', values: 0+30x10}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/1",container="db",cpu="1"}', values: 0+60x10}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/2",unit="x.service",cpu="1"}', values: 0+15x10}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/1",container="db"}', values: 0+45x10}
      - {series: 'perf_cgroup_runqueue_throttled_seconds_total{instance="a",cgroup="/1",container="db"}', values: 0+15x10}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/1",container="db",by="self"}', values: 0+15x10}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/1",container="db",by="workload",culprit="x"}', values: 0+24x10}
      - {series: 'perf_cgroup_runqueue_delay_seconds_total{instance="a",cgroup="/1",container="db",by="workload",culprit="y"}', values: 0+6x10}
      - {series: 'perf_cgroup_blocked_seconds_total{instance="a",cgroup="/1",container="db",reason="disk"}', values: 0+60x10}
      - {series: 'perf_cgroup_blocked_seconds_total{instance="a",cgroup="/1",container="db",reason="memory"}', values: 0+120x10}
      - {series: 'perf_cgroup_blocked_seconds_total{instance="a",cgroup="/1",container="db",reason="poll"}', values: 0+600x10}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/1",container="db",function="f"}', values: 0+30x10}
      - {series: 'perf_event_exporter_build_info{instance="a"}', values: 1x10}
      - {series: 'perf_event_exporter_build_info{instance="b"}', values: 1x10}
      - {series: 'perf_event_exporter_scrape_collector_success{instance="a",collector="scheduler"}', values: 1x10}
      - {series: 'perf_event_exporter_scrape_collector_success{instance="b",collector="scheduler"}', values: 0x10}
      - {series: 'perf_event_status{instance="a",collector="cgroup",event="cycles",state="counting"}', values: 1x10}
      - {series: 'perf_event_status{instance="b",collector="cgroup",event="cycles",state="unsupported"}', values: 1x10}
      - {series: 'perf_event_status{instance="b",collector="cpu",event="cycles",state="unsupported"}', values: 1x10}
    promql_expr_test:
      - expr: '<<CPUs in use, by node>>'
        eval_time: 10m
        exp_samples: [{labels: '{instance="a"}', value: 1.75}]
      - expr: 'sum by (workload) (<<CPUs in use>>)'
        eval_time: 10m
        exp_samples: [{labels: '{workload="db"}', value: 1.5}, {labels: '{workload="x.service"}', value: 0.25}]
      - expr: 'sum(<<Waiting for a CPU>>)'
        eval_time: 10m
        exp_samples: [{value: 0.75}]
      - expr: 'sum(<<Held by a quota>>)'
        eval_time: 10m
        exp_samples: [{value: 0.25}]
      - expr: 'sum(<<Blocked on disk, memory or a lock>>)'
        eval_time: 10m
        exp_samples: [{value: 3}]
      - expr: 'sum by (by) (<<Who held the CPU>>)'
        eval_time: 10m
        exp_samples: [{labels: '{by="self"}', value: 0.25}, {labels: '{by="workload"}', value: 0.5}]
      - expr: 'sum by (culprit) (<<Culprits>>)'
        eval_time: 10m
        exp_samples: [{labels: '{culprit="x"}', value: 0.4}, {labels: '{culprit="y"}', value: 0.1}]
      - expr: 'sum by (function, address) (<<Hottest functions>>)'
        eval_time: 10m
        exp_samples: [{labels: '{function="f",address="a:9465"}', value: 0.5}]
      - expr: '<<Events that are not counted>>'
        eval_time: 10m
        exp_samples: [{labels: '{event="cycles",state="unsupported"}', value: 1}]
      - expr: '<<What the nodes have>>'
        eval_time: 10m
        exp_samples:
          - {labels: '{source="the exporter"}', value: 2}
          - {labels: '{source="--collector.scheduler"}', value: 1}
          - {labels: '{source="--collector.profile"}', value: 0}
          - {labels: '{source="hardware counters"}', value: 1}
          - {labels: '{source="the preset topdown"}', value: 0}

  - name: ratios hold in a fleet of hybrid Intel, AMD, and nodes that lack events
    interval: 1m
    input_series:
      - {series: 'perf_cgroup_instructions_total{instance="intel",cgroup="/1",pmu="cpu_core"}', values: 0+90000x10}
      - {series: 'perf_cgroup_instructions_total{instance="intel",cgroup="/1",pmu="cpu_atom"}', values: 0+30000x10}
      - {series: 'perf_cgroup_cycles_total{instance="intel",cgroup="/1",pmu="cpu_core"}', values: 0+30000x10}
      - {series: 'perf_cgroup_cycles_total{instance="intel",cgroup="/1",pmu="cpu_atom"}', values: 0+30000x10}
      - {series: 'perf_cgroup_cycles_total{instance="intel",cgroup="/withheld",pmu="cpu_atom"}', values: 0+30000x10}
      - {series: 'perf_cgroup_cache_misses_total{instance="intel",cgroup="/1",pmu="cpu_core"}', values: 0+600x10}
      - {series: 'perf_cgroup_slots_total{instance="intel",cgroup="/1"}', values: 0+480x10}
      - {series: 'perf_cgroup_topdown_retiring_total{instance="intel",cgroup="/1"}', values: 0+360x10}
      - {series: 'perf_cgroup_topdown_be_bound_total{instance="intel",cgroup="/1"}', values: 0+120x10}
      - {series: 'perf_cgroup_slots_total{instance="amd",cgroup="/2"}', values: 0+480x10}
      - {series: 'perf_cgroup_topdown_retiring_total{instance="amd",cgroup="/2"}', values: 0+120x10}
      - {series: 'perf_cgroup_topdown_be_bound_total{instance="amd",cgroup="/2"}', values: 0+240x10}
      - {series: 'perf_cgroup_topdown_smt_contention_total{instance="amd",cgroup="/2"}', values: 0+120x10}
      - {series: 'perf_cgroup_slots_total{instance="only-slots",cgroup="/3"}', values: 0+480x10}
      - {series: 'perf_cgroup_time_enabled_seconds_total{instance="amd",event_group="ipc"}', values: 0+60x10}
      - {series: 'perf_cgroup_time_running_seconds_total{instance="amd",event_group="ipc"}', values: 0+15x10}
      - {series: 'perf_cgroup_time_enabled_seconds_total{instance="intel",event_group="ipc"}', values: 0+60x10}
      - {series: 'perf_cgroup_time_running_seconds_total{instance="intel",event_group="ipc"}', values: 0+60x10}
    promql_expr_test:
      - expr: 'round(<<Instructions per cycle, by node>>, 0.0001)'
        eval_time: 10m
        exp_samples: [{labels: '{instance="intel"}', value: 2}]
      - expr: 'round(sum by (workload) (<<Instructions per cycle>>), 0.0001)'
        eval_time: 10m
        exp_samples: [{labels: '{workload="/1"}', value: 2}]
      - expr: 'sum by (workload) (<<Cache misses per 1,000 instructions>>)'
        eval_time: 10m
        exp_samples: [{labels: '{workload="/1"}', value: 5}]
      - {expr: '<<Top-down#0>>', eval_time: 10m, exp_samples: [{value: 0.5}]}
      - {expr: '<<Top-down#3>>', eval_time: 10m, exp_samples: [{value: 0.375}]}
      - {expr: '<<Top-down#4>>', eval_time: 10m, exp_samples: [{value: 0.125}]}
      - expr: 'sum by (workload) (<<Bound by the back end>>)'
        eval_time: 10m
        exp_samples: [{labels: '{workload="/1"}', value: 0.25}, {labels: '{workload="/2"}', value: 0.5}]
      - expr: '<<Time on the PMU>>'
        eval_time: 10m
        exp_samples: [{labels: '{event_group="ipc"}', value: 0.25}]

  - name: a rollout to another node shows only what changed, and nodes without a past show nothing
    interval: 1m
    input_series:
      - {series: 'perf_event_exporter_scrape_collector_success{instance="a",collector="cgroup"}', values: 1x80}
      - {series: 'perf_event_exporter_scrape_collector_success{instance="a",collector="scheduler"}', values: 1x80}
      - {series: 'perf_sampler_stacks_total{instance="a",sampler="cpu"}', values: 1+1x80}
      - {series: 'perf_event_exporter_scrape_collector_success{instance="b",collector="cgroup"}', values: 1x40}
      - {series: 'perf_sampler_stacks_total{instance="b",sampler="cpu"}', values: 1+1x40}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="b",cgroup="/old",namespace="n",pod="my-web-7c9f8d6b54-x2x4z",container="c"}', values: 0+60x40}
      - {series: 'perf_sampled_cpu_seconds_total{instance="b",cgroup="/old",namespace="n",pod="my-web-7c9f8d6b54-x2x4z",container="c",function="same"}', values: 0+45x40}
      - {series: 'perf_sampled_cpu_seconds_total{instance="b",cgroup="/old",namespace="n",pod="my-web-7c9f8d6b54-x2x4z",container="c",function="parse"}', values: 0+15x40}
      - {series: 'perf_cgroup_start_time_seconds{instance="a",cgroup="/new",namespace="n",pod="my-web-5d8b7f9c6-qq7pl",container="c"}', values: _x40 1x40}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/new",namespace="n",pod="my-web-5d8b7f9c6-qq7pl",container="c"}', values: _x40 0+120x40}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/new",namespace="n",pod="my-web-5d8b7f9c6-qq7pl",container="c",function="same"}', values: _x40 0+45x40}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/new",namespace="n",pod="my-web-5d8b7f9c6-qq7pl",container="c",function="parse"}', values: _x40 0+45x40}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/new",namespace="n",pod="my-web-5d8b7f9c6-qq7pl",container="c",function="added"}', values: _x40 0+15x40}
      - {series: 'perf_sampled_cpu_seconds_total{instance="a",cgroup="/new",namespace="n",pod="my-web-5d8b7f9c6-qq7pl",container="c",function="__other__"}', values: _x40 0+15x40}
      - {series: 'perf_cgroup_start_time_seconds{instance="a",cgroup="/db",namespace="n",pod="db-0",container="c"}', values: 1x80}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/db",namespace="n",pod="db-0",container="c"}', values: 0+60x40 2415+15x39}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="a",cgroup="/db",namespace="n",pod="db-0",container="c"}', values: 0+15x40 630+30x39}
      - {series: 'perf_cgroup_runqueue_throttled_seconds_total{instance="a",cgroup="/db",namespace="n",pod="db-0",container="c"}', values: 0x40 30+30x39}
      - {series: 'perf_cgroup_blocked_seconds_total{instance="a",cgroup="/db",namespace="n",pod="db-0",container="c",reason="disk"}', values: _x40 0+120x40}
      - {series: 'perf_cgroup_blocked_seconds_total{instance="a",cgroup="/db",namespace="n",pod="db-0",container="c",reason="poll"}', values: _x40 0+120x40}
      # Its sidecar sees the same.
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="sidecar",cgroup="/../db",namespace="n",pod="db-0",container="c"}', values: 0+60x40 2415+15x39}
      - {series: 'perf_cgroup_start_time_seconds{instance="a",cgroup="/job",unit="backup-xz.service"}', values: _x40 1x40}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="a",cgroup="/job",unit="backup-xz.service"}', values: _x40 0+30x40}
      - {series: 'perf_cgroup_start_time_seconds{instance="fresh",cgroup="/busy",container="redis"}', values: _x40 1x40}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="fresh",cgroup="/busy",container="redis"}', values: _x40 0+600x40}
      - {series: 'perf_cgroup_runqueue_wait_seconds_sum{instance="fresh",cgroup="/busy",container="redis"}', values: _x40 0+600x40}
      - {series: 'perf_sampled_cpu_seconds_total{instance="fresh",cgroup="/busy",container="redis",function="f"}', values: _x40 0+600x40}
      - {series: 'perf_event_exporter_scrape_collector_success{instance="just-begun",collector="cgroup"}', values: _x18 1x62}
      - {series: 'perf_cgroup_start_time_seconds{instance="just-begun",cgroup="/steady"}', values: _x18 1x62}
      - {series: 'perf_cgroup_cpu_clock_seconds_total{instance="just-begun",cgroup="/steady"}', values: _x18 0+60x62}
    promql_expr_test:
      - expr: '<<CPU use that grew>>'
        eval_time: 80m
        exp_samples: [{labels: '{app="n/my-web/c"}', value: 1}, {labels: '{app="backup-xz.service on a"}', value: 0.5}]
      - expr: '<<CPU use that grew|instance=a cgroup=/new>>'
        eval_time: 80m
        exp_samples: [{labels: '{app="n/my-web/c"}', value: 1}]
      - expr: '<<CPU use that fell>>'
        eval_time: 80m
        exp_samples: [{labels: '{app="n/db-0/c"}', value: 0.75}]
      - expr: '<<Waits that grew>>'
        eval_time: 80m
        exp_samples:
          - {labels: '{app="n/db-0/c",reason="waiting for a CPU"}', value: 0.25}
          - {labels: '{app="n/db-0/c",reason="held by a quota"}', value: 0.5}
          - {labels: '{app="n/db-0/c",reason="disk"}', value: 2}
      - expr: '<<Functions that grew>>'
        eval_time: 80m
        exp_samples:
          - {labels: '{app="n/my-web/c",function="parse"}', value: 0.5}
          - {labels: '{app="n/my-web/c",function="added"}', value: 0.25}
