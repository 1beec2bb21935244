# This patch applies to every Deployment.
- op: add
  path: /spec/template/spec/securityContext
  value: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
- {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
# A Service whose name starts with emowatch would otherwise set EMOWATCH_ variables.
- {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
