{{- if .Values.publicStacks }}
apiVersion: v1
kind: Service
metadata:
  {{- include "exporter.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "exporter.selector" . | nindent 4 }}
  # Only its own node knows a workload, so a client gets the exporter of the node that it runs on.
  internalTrafficPolicy: Local
  ports:
    - {name: stacks, port: 9465, targetPort: metrics}
{{- end }}
