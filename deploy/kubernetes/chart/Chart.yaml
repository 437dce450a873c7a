apiVersion: v2
name: perf-event-exporter
description: Linux perf events for every container on every node
type: application
version: 0.1.0
appVersion: 0.1.0
