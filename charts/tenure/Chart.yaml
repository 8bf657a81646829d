apiVersion: v2
name: tenure
description: Adds the Tenure sidecar, which elects a leader through Redis, to a workload
type: library
version: 0.1.0
appVersion: 0.1.0
annotations:
  # Lets the entry point find this chart under any alias, and names the templates that it holds.
  tenure/templates: tenure.v1
