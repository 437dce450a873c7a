{{- $hostPID := or .Values.hostPID .Values.profiles }}
{{- /* The runtime's AppArmor profile hides the node's processes, and logs each look at one. */}}
{{- $appArmorKey := "container.apparmor.security.beta.kubernetes.io/exporter" }}
{{- $unconfined := and $hostPID (not .Values.appArmorProfile) (not (hasKey (.Values.podAnnotations | default dict) $appArmorKey)) }}
{{- $hasAppArmorField := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "exporter.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "exporter.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "exporter.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum }}
        {{- if and $unconfined (not $hasAppArmorField) }}
        {{ $appArmorKey }}: unconfined
        {{- end }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      hostPID: {{ $hostPID }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      containers:
        - name: exporter
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config.file=/etc/perf_event_exporter/config.yml
            - --path.cgroupfs=/host/sys/fs/cgroup
            - --path.rootfs=/host
            - --ready.socket=perf_event_exporter
            {{- if include "exporter.scheduler" . }}
            - --collector.scheduler
            {{- end }}
            {{- if .Values.webConfigSecret }}
            - --web.config.file=/etc/perf_event_exporter-web/web.yml
            {{- end }}
            {{- if .Values.profiles }}
            - --collector.profile
            {{- end }}
            {{- if .Values.requests }}
            - --collector.requests
            {{- end }}
            {{- if .Values.publicStacks }}
            - --web.pprof-address=:9465
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9465{{ with .Values.hostPort }}, hostPort: {{ . }}{{ end }}}
          # Where the node refuses every event, this keeps the pod from being ready, and the pod's
          # events say why. It needs no certificate or password, and ends with its first success.
          startupProbe:
            exec:
              command: [/usr/bin/perf_event_exporter, ready, --ready.socket=perf_event_exporter]
            timeoutSeconds: 60 # for a slow runtime; the command itself waits 5 s
            failureThreshold: 1000000 # a pod that stays up can be scraped for the cause
          readinessProbe:
            tcpSocket: {port: metrics}
          resources: {{ toJson .Values.resources }}
          securityContext:
            # Root owns tracefs and the kubelet's logs, so it needs no capability to read them.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- if .Values.appArmorProfile }}
            appArmorProfile: {{ toJson .Values.appArmorProfile }}
            {{- else if and $unconfined $hasAppArmorField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- with .Values.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
            capabilities:
              drop: [ALL]
              {{- if .Values.profiles }}
              add: {{ concat .Values.capabilities (list "SYS_PTRACE" "DAC_READ_SEARCH" "SYSLOG" "IPC_LOCK") | uniq | toJson }}
              {{- else }}
              add: {{ toJson .Values.capabilities }}
              {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/perf_event_exporter, readOnly: true}
            {{- if .Values.webConfigSecret }}
            - {name: web, mountPath: /etc/perf_event_exporter-web, readOnly: true}
            {{- end }}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true}
            # Only links, whose names are those of the containers. The logs stay out of reach.
            - {name: names, mountPath: /host/var/log/containers, readOnly: true}
            {{- if .Values.tracefs }}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "exporter.name" . }}}}
        {{- with .Values.webConfigSecret }}
        - {name: web, secret: {secretName: {{ quote . }}}}
        {{- end }}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: names, hostPath: {path: /var/log/containers, type: DirectoryOrCreate}}
        {{- if .Values.tracefs }}
        - {name: tracefs, hostPath: {path: /sys/kernel/tracing, type: Directory}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
