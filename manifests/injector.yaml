# Adds the sidecar to pods annotated tenure/inject: "true", for charts that cannot be changed.
# The Secret tenure, in the pod's namespace, holds the Redis URL under the key url.
# This is for Kubernetes 1.36 and later. docs/recipes.md has the command for 1.34 and 1.35.
apiVersion: admissionregistration.k8s.io/v1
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
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: ownerKind
      expression: object.metadata.?ownerReferences[?0].kind.orValue('')
    - name: owner
      expression: object.metadata.?ownerReferences[?0].name.orValue('')
    # A Deployment or an Argo Rollout names each ReplicaSet after itself and this hash.
    - name: hash
      expression: >-
        '-' + variables.labels[?'rollouts-pod-template-hash'].or(variables.labels[?'pod-template-hash']).orValue('')
    # A name that stays from one revision to the next. Where none is known it is empty, so the election's name ends in
    # a slash, and the agent refuses to start and asks for tenure/name. Knative makes a Deployment for each revision.
    - name: workload
      expression: >-
        variables.labels[?'serving.knative.dev/configuration'].orValue(
          variables.ownerKind == 'ReplicaSet' && variables.owner.endsWith(variables.hash)
            ? variables.owner.substring(0, size(variables.owner) - size(variables.hash))
            : variables.ownerKind in ['ReplicaSet', 'ReplicationController', 'Job'] ? '' : variables.owner)
    - name: election
      expression: >-
        object.metadata.annotations[?'tenure/full-name'].orValue(
          request.namespace + '/' + object.metadata.annotations[?'tenure/name'].orValue(variables.workload)
        ).replace('$', '$$')
    # The sidecar would inherit this user, and it refuses to run as root.
    - name: root
      expression: object.spec.?securityContext.?runAsUser.orValue(-1) == 0
    # A quota on CPU limits refuses a pod unless each container has one. Under such a quota, the app's do.
    - name: limited
      expression: object.spec.containers.all(c, c.?resources.?limits[?'cpu'].hasValue())
    # generated: cel
    - name: url
      expression: |-
        {'name': dyn('TENURE_URL'), 'value': dyn('http://localhost:4040')}
    - name: volumes
      expression: |-
        [
          {
            'downwardAPI': dyn({'items': dyn([{'fieldRef': dyn({'fieldPath': dyn('metadata.labels')}), 'path': dyn('labels')}])}),
            'name': dyn('tenure-pod')
          },
          {
            'name': dyn('tenure-token'),
            'projected': dyn({
              'sources': dyn([
                {'serviceAccountToken': dyn({'path': dyn('token')})},
                {'configMap': dyn({'name': dyn('kube-root-ca.crt')})},
                {
                  'downwardAPI': dyn({
                    'items': dyn([{'fieldRef': dyn({'fieldPath': dyn('metadata.namespace')}), 'path': dyn('namespace')}])
                  })
                }
              ])
            })
          },
          {
            'name': dyn('tenure-config'),
            'downwardAPI': dyn({
              'items': dyn([
                {
                  'path': dyn('tenure.yaml'),
                  'fieldRef': dyn({'fieldPath': dyn("metadata.annotations['tenure/config']")})
                }
              ])
            })
          },
          {'name': dyn('tenure-secret'), 'secret': dyn({'secretName': dyn('tenure'), 'optional': dyn(true)})}
        ]
    - name: sidecar
      expression: |-
        {
          'name': dyn('tenure'),
          'image': dyn('localhost/tenure:dev'),
          'args': dyn(['agent']),
          'env': dyn([
            {'name': dyn('TENURE_URL'), 'value': dyn('http://localhost:4040')},
            {'name': dyn('TENURE_POD'), 'valueFrom': dyn({'fieldRef': dyn({'fieldPath': dyn('metadata.name')})})},
            {
              'name': dyn('POD_NAMESPACE'),
              'valueFrom': dyn({'fieldRef': dyn({'fieldPath': dyn('metadata.namespace')})})
            },
            {
              'name': dyn('TENURE_REDIS'),
              'valueFrom': dyn({'secretKeyRef': dyn({'key': dyn('url'), 'name': dyn('tenure')})})
            },
            {'name': dyn('TENURE_POD_LABELS'), 'value': dyn('/etc/tenure/pod/labels')},
            {'name': dyn('TENURE_NAME'), 'value': dyn(variables.election)},
            {'name': dyn('TENURE_CONFIG'), 'value': dyn('/etc/tenure/config/tenure.yaml')}
          ]),
          'imagePullPolicy': dyn('IfNotPresent'),
          'livenessProbe': dyn({
            'exec': dyn({'command': dyn(['tenure', 'health'])}),
            'failureThreshold': dyn(2),
            'periodSeconds': dyn(60),
            'timeoutSeconds': dyn(10)
          }),
          'ports': dyn([{'containerPort': dyn(4041), 'name': dyn('tenure-metrics')}]),
          'readinessProbe': dyn({'httpGet': dyn({'path': dyn('/readyz'), 'port': dyn('tenure-metrics')}), 'timeoutSeconds': dyn(5)}),
          'resources': dyn(variables.limited ? {
            'limits': dyn({'cpu': dyn('500m'), 'memory': dyn('512Mi')}),
            'requests': dyn({'cpu': dyn('10m'), 'memory': dyn('16Mi')})
          } : {
            'limits': dyn({'memory': dyn('512Mi')}),
            'requests': dyn({'cpu': dyn('10m'), 'memory': dyn('16Mi')})
          }),
          'restartPolicy': dyn('Always'),
          'securityContext': dyn(variables.root ? {
            'allowPrivilegeEscalation': dyn(false),
            'capabilities': dyn({'drop': dyn(['ALL'])}),
            'readOnlyRootFilesystem': dyn(true),
            'runAsNonRoot': dyn(true),
            'runAsUser': dyn(65532),
            'seccompProfile': dyn({'type': dyn('RuntimeDefault')})
          } : {
            'allowPrivilegeEscalation': dyn(false),
            'capabilities': dyn({'drop': dyn(['ALL'])}),
            'readOnlyRootFilesystem': dyn(true),
            'runAsNonRoot': dyn(true),
            'seccompProfile': dyn({'type': dyn('RuntimeDefault')})
          }),
          'startupProbe': dyn({
            'exec': dyn({'command': dyn(['tenure', 'health'])}),
            'failureThreshold': dyn(60),
            'periodSeconds': dyn(1),
            'timeoutSeconds': dyn(5)
          }),
          'volumeMounts': dyn([
            {'mountPath': dyn('/etc/tenure/pod'), 'name': dyn('tenure-pod'), 'readOnly': dyn(true)},
            {
              'mountPath': dyn('/var/run/secrets/kubernetes.io/serviceaccount'),
              'name': dyn('tenure-token'),
              'readOnly': dyn(true)
            },
            {'name': dyn('tenure-config'), 'mountPath': dyn('/etc/tenure/config'), 'readOnly': dyn(true)},
            {'name': dyn('tenure-secret'), 'mountPath': dyn('/etc/tenure/secret'), 'readOnly': dyn(true)}
          ])
        }
    # end
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}])
          + [JSONPatch{op: 'add', path: '/spec/initContainers/-', value: variables.sidecar}]
          + (has(object.spec.volumes) ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}])
          + variables.volumes.map(volume, JSONPatch{op: 'add', path: '/spec/volumes/-', value: volume})
    # First, so that the app's own variables can refer to it.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(i, c, !has(c.env),
            JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/env', value: []})
          + object.spec.containers.transformList(i, c, !c.?env.orValue([]).exists(v, v.name == 'TENURE_URL'),
            JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/env/0', value: variables.url})
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: tenure-injector
spec:
  policyName: tenure-injector
---
# Lets the sidecar follow its pod. A policy cannot grant that, so bind this to each workload's service account:
#   kubectl -n shop create rolebinding web-tenure --clusterrole=tenure-sidecar --serviceaccount=shop:web
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenure-sidecar
rules:
  # generated: rules
  - apiGroups: ['']
    resources: [pods]
    verbs: [watch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  # end
