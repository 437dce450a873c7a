# Prometheus rules for perf_event_exporter. A ratio takes only the cgroups that have both of its
# events, so it stays right where some nodes lack one.
groups:
  - name: perf_event_exporter.records
    rules:
      - record: cgroup:perf_cpu_seconds:rate5m
        expr: sum without (cpu) (rate(perf_cgroup_cpu_clock_seconds_total[5m]))
      # A pod's sidecar and the DaemonSet may both see it.
      - record: pod:perf_cpu_seconds:rate5m
        expr: |
          max by (namespace, pod) (
            sum by (job, instance, namespace, pod) (cgroup:perf_cpu_seconds:rate5m{pod!=""}))
      - record: instance:perf_cpu_seconds:rate5m
        expr: sum by (job, instance) (cgroup:perf_cpu_seconds:rate5m)
      - record: cgroup:perf_context_switches:rate5m
        expr: sum without (cpu) (rate(perf_cgroup_context_switches_total[5m]))
      - record: cgroup:perf_page_faults:rate5m
        expr: sum without (cpu) (rate(perf_cgroup_page_faults_total[5m]))
      - record: cgroup:perf_major_faults:rate5m
        expr: sum without (cpu) (rate(perf_cgroup_major_faults_total[5m]))

      - record: cgroup:perf_cycles:rate5m
        expr: sum without (cpu, pmu) (rate(perf_cgroup_cycles_total[5m]))
      - record: cgroup:perf_instructions:rate5m
        expr: sum without (cpu, pmu) (rate(perf_cgroup_instructions_total[5m]))
      - record: cgroup:perf_cache_misses:rate5m
        expr: sum without (cpu, pmu) (rate(perf_cgroup_cache_misses_total[5m]))

      # Instructions per cycle.
      - record: cgroup:perf_ipc:rate5m
        expr: cgroup:perf_instructions:rate5m / (cgroup:perf_cycles:rate5m > 0)
      - record: pod:perf_ipc:rate5m
        expr: |
          max by (namespace, pod) (sum by (job, instance, namespace, pod) (
            cgroup:perf_instructions:rate5m{pod!=""} and cgroup:perf_cycles:rate5m))
          / max by (namespace, pod) (sum by (job, instance, namespace, pod) (
            cgroup:perf_cycles:rate5m and cgroup:perf_instructions:rate5m) > 0)

      # Cache misses per 1,000 instructions.
      - record: cgroup:perf_mpki:rate5m
        expr: 1000 * cgroup:perf_cache_misses:rate5m / (cgroup:perf_instructions:rate5m > 0)
      - record: pod:perf_mpki:rate5m
        expr: |
          1000 * max by (namespace, pod) (sum by (job, instance, namespace, pod) (
            cgroup:perf_cache_misses:rate5m{pod!=""} and cgroup:perf_instructions:rate5m))
          / max by (namespace, pod) (sum by (job, instance, namespace, pod) (
            cgroup:perf_instructions:rate5m and cgroup:perf_cache_misses:rate5m) > 0)

      # Top-down: each part's share of the pipeline's slots.
      - record: cgroup_part:perf_topdown:ratio_rate5m
        expr: |
          sum without (cpu, pmu) (
            label_replace(rate(perf_cgroup_topdown_retiring_total[5m]), "part", "retiring", "", "")
            or label_replace(rate(perf_cgroup_topdown_bad_spec_total[5m]), "part", "bad_spec", "", "")
            or label_replace(rate(perf_cgroup_topdown_fe_bound_total[5m]), "part", "fe_bound", "", "")
            or label_replace(rate(perf_cgroup_topdown_be_bound_total[5m]), "part", "be_bound", "", "")
            or label_replace(rate(perf_cgroup_topdown_smt_contention_total[5m]), "part", "smt_contention", "", ""))
          / ignoring (part) group_left () (sum without (cpu, pmu) (rate(perf_cgroup_slots_total[5m])) > 0)

      # Seconds spent waiting for a CPU, per second. Prometheus keeps one form of the histogram.
      - record: cgroup:perf_runqueue_wait_seconds:rate5m
        expr: |
          rate(perf_cgroup_runqueue_wait_seconds_sum[5m])
          or histogram_sum(rate(perf_cgroup_runqueue_wait_seconds[5m]))

      # The part of it in which other workloads held the CPU. Adding up the culprits would be a
      # minute late for a new one.
      - record: cgroup:perf_neighbour_delay_seconds:rate5m
        expr: |
          clamp_min(
            cgroup:perf_runqueue_wait_seconds:rate5m
            - sum without (by) (rate(perf_cgroup_runqueue_delay_seconds_total{by!="workload"}[5m])), 0)

      # Seconds that each culprit makes all others on its node wait, per second.
      - record: culprit:perf_runqueue_delay_seconds:rate5m
        expr: |
          sum by (job, instance, culprit) (rate(perf_cgroup_runqueue_delay_seconds_total{culprit!=""}[5m]))
      - record: cgroup:perf_throttled_seconds:rate5m
        expr: rate(perf_cgroup_runqueue_throttled_seconds_total[5m])

      # Idle threads sleep for the other reasons too.
      - record: cgroup_reason:perf_blocked_seconds:rate5m
        expr: rate(perf_cgroup_blocked_seconds_total{reason=~"disk|memory|lock"}[5m])

      # For each sampled pod, how many its exporter samples; what is in no pod counts as one more.
      # A sidecar has 1, and the next rule leaves it out where the DaemonSet samples its pod too.
      - record: instance_pod:perf_sampled_pods:count
        expr: |
          group by (job, instance, namespace, pod) (perf_sampled_cpu_seconds_total{function!="",pod!=""})
          * on (job, instance) group_left count by (job, instance) (
            group by (job, instance, namespace, pod) (perf_sampled_cpu_seconds_total{function!=""}))

      # CPUs in use in each function. An app outlasts a rollout: it is namespace/pod/container less
      # what Kubernetes adds to a replica's name, which has no vowels; or else "NAME on INSTANCE".
      - record: instance_app_function:perf_cpu_seconds:rate5m
        expr: |
          sum by (job, instance, namespace, app, function) (
            label_replace(label_join(label_replace(label_replace(label_join(
              rate(perf_sampled_cpu_seconds_total{function!=""}[5m])
              unless on (job, instance) (
                instance_pod:perf_sampled_pods:count == 1
                and on (namespace, pod) instance_pod:perf_sampled_pods:count > 1),
              "names", "/", "namespace", "pod", "container", "slurm_job", "unit"),
              "workload", "$1", "cgroup", "(.*)"),
              "workload", "$1", "names", "/*([^/].*?)/*"),
              "app", " on ", "workload", "instance"),
              "app", "$1$2", "workload", "([^/]+/[^/]+?)(?:(?:-[^aeiou/-]{6,10})?-[^aeiou/-]{5})?(/.*)?"))

      # The functions that take more CPUs than an hour ago, and how many more. What is new counts in
      # full, but only on nodes that were sampling for all of the earlier 5 minutes. A function that
      # had no series may have been in __other__, with about as much as the smallest series had.
      - record: app_function:perf_cpu_seconds:growth1h
        expr: |
          (
            sum without (instance) (instance_app_function:perf_cpu_seconds:rate5m{function!="__other__"})
            - sum without (instance) (
              instance_app_function:perf_cpu_seconds:rate5m offset 1h
              and on (job, instance) instance_app_function:perf_cpu_seconds:rate5m offset 65m)
            or sum without (instance) (instance_app_function:perf_cpu_seconds:rate5m{function!="__other__"})
            - ignoring (function) group_left sum without (instance) (min without (function) (
              instance_app_function:perf_cpu_seconds:rate5m offset 1h
              and ignoring (function) instance_app_function:perf_cpu_seconds:rate5m{function="__other__"} offset 1h
              and on (job, instance) instance_app_function:perf_cpu_seconds:rate5m offset 65m))
            or sum without (instance) (
              instance_app_function:perf_cpu_seconds:rate5m{function!="__other__"}
              and on (job, instance) instance_app_function:perf_cpu_seconds:rate5m offset 65m)
          ) > 0.01

      # The share of the time that a group was really on the PMU. The rest is estimated.
      - record: instance:perf_coverage:rate5m
        expr: |
          sum by (instance, event_group) (rate(perf_cgroup_time_running_seconds_total[5m]))
          / (sum by (instance, event_group) (rate(perf_cgroup_time_enabled_seconds_total[5m])) > 0)
      - record: sampler:perf_lost:ratio_rate5m
        expr: |
          rate(perf_sampler_lost_total[5m])
          / (rate(perf_sampler_lost_total[5m]) + rate(perf_sampler_samples_total[5m]) > 0)

      # A timer's job starts from 0 at each run, under the same labels. If it ends where it did
      # before, increase() sees no reset. With the label `start`, each run is a series of its own.
      - record: cgroup_start:perf_cpu_seconds:sum
        expr: |
          count_values without () ("start", perf_cgroup_start_time_seconds)
          * ignoring (start) group_left sum without (cpu) (perf_cgroup_cpu_clock_seconds_total)
      - record: cgroup_start:perf_start_time_seconds:last1h
        expr: |
          count_values without () ("start", perf_cgroup_start_time_seconds > time() - 3600)
          * ignoring (start) group_left perf_cgroup_start_time_seconds

      # increase() misses what came before a series' first scrape, which for a short job is all of
      # it. A run that began within the hour began at zero, so its last value is its total.
      # The three cases: one such run; several runs; one run that began earlier.
      - record: cgroup:perf_cpu_seconds:increase1h
        expr: |
          (
            sum without (cpu) (last_over_time(perf_cgroup_cpu_clock_seconds_total[1h]))
            and min_over_time(perf_cgroup_start_time_seconds[1h]) > time() - 3600
            and changes(perf_cgroup_start_time_seconds[1h]) == 0
          )
          or (
            sum without (start) (
              last_over_time(cgroup_start:perf_cpu_seconds:sum[1h])
              and last_over_time(cgroup_start:perf_start_time_seconds:last1h[1h]) > time() - 3600
              or last_over_time(cgroup_start:perf_cpu_seconds:sum[1h])
              - min_over_time(cgroup_start:perf_cpu_seconds:sum[1h]))
            and changes(perf_cgroup_start_time_seconds[1h]) > 0
          )
          or sum without (cpu) (increase(perf_cgroup_cpu_clock_seconds_total[1h]))

  - name: perf_event_exporter.alerts
    rules:
      # The exporter decides what is a finding, so there is no threshold here. One that the alert for
      # neighbours or for functions has taken up is left to it, also while that is still pending.
      - alert: PerfWorkloadSlow
        expr: |
          perf_cgroup_finding
          unless on (job, instance, cgroup, cause) (
            perf_cgroup_finding{cause="neighbour"}
            and on (job, instance, cgroup) ALERTS{alertname="PerfNoisyNeighbour"})
          unless on (job, instance, cgroup, cause, function) (
            label_replace(label_join(label_replace(label_replace(label_join(
              perf_cgroup_finding{cause="function"},
              "names", "/", "namespace", "pod", "container", "slurm_job", "unit"),
              "workload", "$1", "cgroup", "(.*)"),
              "workload", "$1", "names", "/*([^/].*?)/*"),
              "app", " on ", "workload", "instance"),
              "app", "$1$2", "workload", "([^/]+/[^/]+?)(?:(?:-[^aeiou/-]{6,10})?-[^aeiou/-]{5})?(/.*)?")
            and on (job, app, function) ALERTS{alertname="PerfFunctionGrew"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.pod }}{{ $labels.namespace }}/{{ . }}/{{ end }}{{ or $labels.container $labels.slurm_job $labels.unit $labels.cgroup }}
            on {{ $labels.instance }} loses {{ printf "%.2f" $value }} s a second. Cause: {{ $labels.cause }}
            {{- with $labels.culprit }}; culprit: {{ . }}{{ end }}
            {{- with $labels.function }}; function: {{ . }}{{ end }}.
          description: 'Its exporter has the evidence and the next step, at /why?cgroup={{ $labels.cgroup | urlquery }}'
      - alert: PerfIpcCollapsed
        expr: |
          cgroup:perf_ipc:rate5m < 0.5 * avg_over_time(cgroup:perf_ipc:rate5m[6h] offset 30m)
          and cgroup:perf_mpki:rate5m > 2 * avg_over_time(cgroup:perf_mpki:rate5m[6h] offset 30m)
          and cgroup:perf_cpu_seconds:rate5m > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.pod }}{{ $labels.namespace }}/{{ . }}/{{ end }}{{ or $labels.container $labels.slurm_job $labels.unit $labels.cgroup }}
            on {{ $labels.instance }} runs at under half its usual IPC, and misses the cache twice as often.
      # Waits for its own threads or its quota don't count. The culprit is no label, since a change
      # of culprit would start the 15 minutes again.
      - alert: PerfNoisyNeighbour
        expr: |
          cgroup:perf_neighbour_delay_seconds:rate5m > 0.05
          unless cgroup:perf_neighbour_delay_seconds:rate5m < cgroup:perf_cpu_seconds:rate5m / 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.pod }}{{ $labels.namespace }}/{{ . }}/{{ end }}{{ or $labels.container $labels.slurm_job $labels.unit $labels.cgroup }}
            on {{ $labels.instance }} waits {{ printf "%.2f" $value }} s a second for CPUs that other workloads hold
            {{- with printf "topk(1, rate(perf_cgroup_runqueue_delay_seconds_total{culprit!='',instance=%q,cgroup=%q}[5m])) > %f / 5" $labels.instance $labels.cgroup $value | query -}}
            , above all {{ . | first | label "culprit" }}
            {{- end }}.
      # The growth is a fifth of the app's CPU use, and the function's share has doubled: more requests
      # or replicas leave the shares alone. An app that was idle has no shares to compare with.
      - alert: PerfFunctionGrew
        expr: |
          app_function:perf_cpu_seconds:growth1h > 0.25
            > ignoring (function) group_left
            sum without (instance, function) (instance_app_function:perf_cpu_seconds:rate5m) / 5
          and ignoring (function)
            sum without (instance, function) (instance_app_function:perf_cpu_seconds:rate5m offset 1h) > 0.1
          unless
            sum without (instance) (instance_app_function:perf_cpu_seconds:rate5m)
            / ignoring (function) group_left
            sum without (instance, function) (instance_app_function:perf_cpu_seconds:rate5m)
            < 2 * (
              sum without (instance) (instance_app_function:perf_cpu_seconds:rate5m)
              - app_function:perf_cpu_seconds:growth1h)
            / ignoring (function) group_left
            sum without (instance, function) (instance_app_function:perf_cpu_seconds:rate5m offset 1h)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.function }} in {{ $labels.app }} takes {{ printf "%.2f" $value }} CPUs more than an hour ago.'
      - alert: PerfEventsNotCounted
        expr: |
          count by (instance, collector, state) (perf_event_status{state!~"counting|user_only|unsupported",collector!="self"})
          or max by (instance, collector) (perf_event_exporter_scrape_collector_success) == 0
          or count by (instance, collector) (perf_event_tracepoint_missing)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.collector }} collector on {{ $labels.instance }} misses events. Its status page has the remedy."
      - alert: PerfCoverageLow
        expr: instance:perf_coverage:rate5m < 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.event_group }} on {{ $labels.instance }} is mostly estimated. Count fewer hardware events."
      - alert: PerfSamplesLost
        expr: sampler:perf_lost:ratio_rate5m > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sampler {{ $labels.sampler }} on {{ $labels.instance }} loses samples, so its totals are too low. Give it a filter or a lower rate."
      - alert: PerfLimitReached
        expr: perf_event_exporter_limit_reached == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The limit on {{ $labels.limit }} keeps something out on {{ $labels.instance }}. The log says what to raise."
      - alert: PerfReloadFailed
        expr: perf_event_exporter_config_last_reload_successful == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The exporter on {{ $labels.instance }} refused its new config, and runs on the old one. The log says why."
