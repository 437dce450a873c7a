apiVersion: v2
name: perf-event-exporter
description: Linux perf events for every container on every node
type: application
version: 0.3.0
appVersion: 0.3.0
