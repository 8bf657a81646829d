{{- /* Renders the user's template, and adds the sidecar to each workload in it. */}}
{{- define "tenure.v1.render" }}
  {{- $values := deepCopy .library.Values }}
  {{- if .key }}
    {{- $values = mergeOverwrite (set (set $values "jobs" list) "name" "") (deepCopy (get $values.workloads .key | default dict)) }}
  {{- end }}
  {{- $found := false }}
  {{- $documents := list }}
  {{- range regexSplit "(?m)^---.*$" (include .template .root) -1 }}
    {{- $object := fromYaml . }}
    {{- if $object.Error }}{{ fail (printf "tenure: %s is not valid YAML: %s" $.template $object.Error) }}{{ end }}
    {{- if has $object.kind (list "Deployment" "StatefulSet" "DaemonSet" "Job" "CronJob") }}
      {{- $found = true }}
      {{- $pod := (eq $object.kind "CronJob" | ternary ($object.spec.jobTemplate | default dict) $object).spec.template }}
      {{- $name := $object.metadata.name | required "tenure: the workload needs metadata.name" }}
      {{- $namespace := $object.metadata.namespace | default $.root.Release.Namespace }}
      {{- $context := dict "root" $.root "library" $.library "key" $.key "values" $values "workload" $object "pod" $pod "name" $name "namespace" $namespace }}
      {{- $_ := set $context "election" ($values.name | default (printf "%s/%s" $namespace $name)) }}
      {{- $_ = set $context "account" ($pod.spec.serviceAccountName | default "default") }}
      {{- $_ = set $context "labelled" (or $values.leaderLabel.enabled $values.leaderService.enabled) }}
      {{- /* Long names are cut to fit a label, and the hash keeps them apart. */}}
      {{- $_ = set $context "short" (le (len $name) 56 | ternary $name (printf "%s-%s" (trunc 47 $name) (sha256sum $name | trunc 8))) }}
      {{- include "tenure.v1.validate" $context }}
      {{- $documents = concat $documents (list (include "tenure.v1.support" $context) (include "tenure.v1.monitoring" $context)) }}
      {{- include "tenure.v1.inject" $context }}
    {{- end }}
    {{- if $object }}{{ $documents = append $documents (print "\n---\n" (toYaml $object)) }}{{ end }}
  {{- end }}
  {{- if and $documents (not $found) }}
    {{- fail (printf "tenure: %s holds no Deployment, StatefulSet, DaemonSet, Job or CronJob" .template) }}
  {{- end }}
  {{- join "" $documents }}
{{ end }}

{{- /* The metadata of an object that goes with the workload: (list context suffix extra-labels). */}}
{{- define "tenure.v1.metadata" }}
  {{- $context := index . 0 }}
  {{- $metadata := dict "name" (printf "%s-%s" $context.short (index . 1)) "namespace" $context.namespace }}
  {{- $_ := set $metadata "labels" (merge (dict) (index . 2) ($context.workload.metadata.labels | default dict)) }}
  {{- /* A hook runs before ordinary objects exist, so what it needs must be an earlier hook. */}}
  {{- $annotations := $context.workload.metadata.annotations | default dict }}
  {{- with get $annotations "helm.sh/hook" }}
    {{- $weight := sub (get $annotations "helm.sh/hook-weight" | default "0" | toString | atoi) 1 | toString }}
    {{- $_ = set $metadata "annotations" (dict "helm.sh/hook" . "helm.sh/hook-weight" $weight) }}
  {{- end }}
  {{- toYaml (dict "metadata" $metadata) }}
{{- end }}
