{{- /*
The one template that users call: (list . "my.template") or (list . "my.template" "key").
In an umbrella chart any copy of it may win, so it only hands on to the caller's own version.
*/}}
{{- define "tenure.workload" }}
  {{- $root := index . 0 }}
  {{- $library := dict }}
  {{- range $root.Subcharts }}
    {{- if index (.Chart.Annotations | default dict) "tenure/templates" }}{{ $library = . }}{{ end }}
  {{- end }}
  {{- if not $library }}{{ fail "tenure: add the chart to dependencies in Chart.yaml, and pass the root context first" }}{{ end }}
  {{- $call := dict "root" $root "library" $library "template" (index . 1) "key" (slice . 2 | first | default "") }}
  {{- include (print (index $library.Chart.Annotations "tenure/templates") ".render") $call }}
{{- end }}
