image:
  repository: perf_event_exporter # where you have pushed it
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The config file's content; see docs/configuration.md. A change restarts the pods.
config: {}
extraArgs: []
# Why each container waits; see docs/neighbours.md. It takes the capability BPF.
# `config.collectors.scheduler.enabled` overrides it.
scheduler: true
# For files on the node, such as a target's pid_file; see docs/kubernetes.md.
extraVolumes: []
extraVolumeMounts: []
# A Secret with a web.yml and the files that it names; see docs/security.md. Renewals apply by themselves.
webConfigSecret: ""

# Add SYS_ADMIN where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu, or where the
# runtime's seccomp profile predates PERFMON and BPF, as CRI-O's may. Probes in containers' programs
# take hostPID, SYS_ADMIN, SYS_PTRACE and DAC_READ_SEARCH; see docs/probes.md.
capabilities: [PERFMON, BPF]
seLinuxOptions: {} # {type: spc_t} where SELinux is enforcing, as on OpenShift
appArmorProfile: {} # by default the runtime's, or with hostPID Unconfined
tracefs: false # mounts /sys/kernel/tracing, for tracepoints
hostPID: false # for process targets, samplers of sched:sched_stat_*, and tasks that hung before the start
# Stack profiles of every container. It adds --collector.profile, hostPID, SYS_PTRACE,
# DAC_READ_SEARCH, SYSLOG and IPC_LOCK, and takes up to 64Mi more; see docs/profiles.md.
profiles: false
# Each container's latency, and which server it waits for. It adds --collector.requests, takes the
# capability BPF and 15Mi more, and costs a little for each packet; see docs/requests.md.
requests: false
# Serves stacks, pids and paths to whoever reaches the pods, as Alloy and Parca need, and adds a Service.
# Otherwise they go only to kubectl port-forward and to clients with a password or a certificate.
publicStacks: false
hostPort: 0 # such as 9465: also listens on that port of each node

# These two need the Prometheus Operator. `labels` are those that it selects by.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # Further keys of the endpoint, such as scheme, tlsConfig and basicAuth. Its `relabelings` follow
  # the chart's own, which makes the node's name the `instance`.
  endpoint: {}
prometheusRule:
  enabled: false
  labels: {}

resources:
  requests: {cpu: 10m, memory: 64Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""
podAnnotations: {}
