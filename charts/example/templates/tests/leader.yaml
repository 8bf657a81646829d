apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 90
  containers:
    - name: there-is-a-leader-and-the-job-ran
      image: {{ .Values.image }}
      command:
        - sh
        - -c
        - |
          until timeout 2 wget -qO- http://{{ .Release.Name }}:8080/cgi-bin/status |
            grep '"leader_since":"' | grep '"last_success":"'; do sleep 1; done
      {{- include "example.restricted" . | nindent 6 }}
