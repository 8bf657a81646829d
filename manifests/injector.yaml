# Adds the sidecar to pods annotated tenure/inject: "true", for charts that cannot be changed.
# The Secret tenure, in the pod's namespace, holds the Redis URL under the key url.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: tenure-injector
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: asks-for-it
      expression: object.metadata.?annotations[?'tenure/inject'].orValue('') == 'true'
    - name: lacks-it
      expression: >-
        !object.spec.containers.exists(c, c.name == 'tenure')
        && !object.spec.?initContainers.orValue([]).exists(c, c.name == 'tenure')
  variables:
    - name: image
      expression: "'localhost/tenure:dev'"
    # A pod has no name yet, but its owner's name less the template hash is stable. A Job's is not, so
    # its pods need tenure/name, as do pods with no owner. Without it the agent refuses to start.
    - name: owner
      expression: >-
        has(object.metadata.ownerReferences) && object.metadata.ownerReferences[0].kind != 'Job'
          ? object.metadata.ownerReferences[0].name : ''
    - name: hash
      expression: "'-' + object.metadata.?labels[?'pod-template-hash'].orValue('')"
    - name: election
      expression: >-
        object.metadata.annotations[?'tenure/name'].orValue(variables.owner.endsWith(variables.hash)
          ? variables.owner.substring(0, size(variables.owner) - size(variables.hash)) : variables.owner)
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}])
          + [JSONPatch{op: 'add', path: '/spec/initContainers/-', value: {
            'name': dyn('tenure'),
            'image': dyn(variables.image),
            'imagePullPolicy': dyn('IfNotPresent'),
            'args': dyn(['agent']),
            'restartPolicy': dyn('Always'),
            'env': dyn([
              {'name': dyn('TENURE_POD'), 'valueFrom': dyn({'fieldRef': {'fieldPath': 'metadata.name'}})},
              {'name': dyn('TENURE_NAME'), 'value': dyn(request.namespace + '/' + variables.election)},
              {'name': dyn('TENURE_REDIS'), 'valueFrom': dyn({'secretKeyRef': {'name': 'tenure', 'key': 'url'}})}
            ]),
            'ports': dyn([{'name': dyn('tenure-metrics'), 'containerPort': dyn(4041)}]),
            'startupProbe': dyn({'httpGet': dyn({'path': '/readyz', 'port': 'tenure-metrics'}), 'periodSeconds': dyn(1), 'failureThreshold': dyn(60)}),
            'livenessProbe': dyn({'httpGet': dyn({'path': '/healthz', 'port': 'tenure-metrics'}), 'timeoutSeconds': dyn(5)}),
            'readinessProbe': dyn({'httpGet': dyn({'path': '/readyz', 'port': 'tenure-metrics'}), 'timeoutSeconds': dyn(5)}),
            'resources': dyn({'requests': {'cpu': '5m', 'memory': '16Mi'}}),
            'securityContext': dyn({
              'runAsNonRoot': dyn(true),
              'allowPrivilegeEscalation': dyn(false),
              'readOnlyRootFilesystem': dyn(true),
              'capabilities': dyn({'drop': ['ALL']}),
              'seccompProfile': dyn({'type': 'RuntimeDefault'})
            })
          }}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: tenure-injector
spec:
  policyName: tenure-injector
