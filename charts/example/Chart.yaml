apiVersion: v2
name: example
description: A small app with the Tenure sidecar, a job and an optional Redis
version: 0.1.0
dependencies:
  - name: tenure
    version: 0.1.0
    repository: file://../tenure
