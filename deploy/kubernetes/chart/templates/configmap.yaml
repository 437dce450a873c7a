apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "exporter.metadata" . | nindent 2 }}
data:
  config.yml: |
    {{- toYaml .Values.config | nindent 4 }}
