# The exporter beside an app, measuring that pod alone. See docs/containers.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: perf-event-exporter
# Give a changed config a new name. A bad one then stops the rollout, and the old pods serve on.
immutable: true
data:
  config.yml: |
    collectors:
      cgroup:
        include: [pod]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      # The exporter reaches the other containers' cgroups through their processes.
      shareProcessNamespace: true
      containers:
        - name: app
          image: your-app
        # It has no readiness probe, so the pod is ready even where nothing can be counted. But no
        # pod is ready while one of its containers is down, and a bad config makes this one exit.
        # Scrape it with honor_labels, which keeps the `container` of each series.
        - name: perf-event-exporter
          image: perf_event_exporter:0.3.0 # where you have pushed it
          args: [--config.file=/etc/perf_event_exporter/config.yml]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: perf-metrics, containerPort: 9465}
          # Without it, a pod with a bad config is ready for a moment, and an old one is ended.
          startupProbe:
            tcpSocket: {port: perf-metrics}
            periodSeconds: 1
            failureThreshold: 120
          resources:
            requests: {cpu: 5m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              # With the app's user, group and capabilities it needs no SYS_PTRACE.
              add: [PERFMON, BPF, SYS_PTRACE]
          volumeMounts:
            - {name: perf-event-exporter, mountPath: /etc/perf_event_exporter, readOnly: true}
      volumes:
        - {name: perf-event-exporter, configMap: {name: perf-event-exporter}}
