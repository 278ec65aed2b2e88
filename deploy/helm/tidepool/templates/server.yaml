{{- if not (has .Values.runners.expose (list "node-port" "pod-address")) }}
{{- fail "runners.expose must be node-port or pod-address" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidepool.selector" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tidepool.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
  # A server that cannot make runners is not ready, and must still serve its leases.
  publishNotReadyAddresses: true
{{- with .Values.runners.template }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-template
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "tidepool.selector" $ | nindent 4 }}
data:
  pod.json: {{ toJson . | quote }}
{{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-data
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidepool.selector" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep} # it holds grades
spec:
  accessModes: [ReadWriteOnce]
  {{- if kindIs "string" .Values.persistence.storageClass }}
  storageClassName: {{ quote .Values.persistence.storageClass }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidepool.selector" . | nindent 4 }}
spec:
  replicas: 1
  # A rolling update would wait for ever: the new server is not ready while the old one has the lock.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "tidepool.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tidepool.selector" . | nindent 8 }}
      annotations:
        checksum/template: {{ toJson .Values.runners.template | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # A service named tidepool would set TIDEPOOL_PORT and others, which look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      tolerations: {{ toJson .Values.server.tolerations }}
      priorityClassName: {{ quote .Values.server.priorityClassName }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Or each start would open the token files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tidepool
          {{- include "tidepool.image" . | nindent 10 }}
          command: [tidepool, serve]
          {{- with .Values.storesSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          env:
            - {name: TIDEPOOL_BACKEND, value: kubernetes}
            - {name: TIDEPOOL_DATA_DIR, value: /data}
            - {name: TIDEPOOL_KUBERNETES_NAMESPACE, value: {{ include "tidepool.runnersNamespace" . | quote }}}
            - {name: TIDEPOOL_KUBERNETES_EXPOSE, value: {{ .Values.runners.expose }}}
            {{- if .Values.runners.template }}
            - {name: TIDEPOOL_KUBERNETES_TEMPLATE_FILE, value: /etc/tidepool-template/pod.json}
            {{- end }}
            {{- with .Values.tokenSecret }}
            - name: TIDEPOOL_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}
            {{- end }}
            {{- include "tidepool.settings" (merge (dict) .Values.settings (dict "TIDEPOOL_LISTEN" "0.0.0.0:7200")) | nindent 12 }}
          ports:
            - {name: http, containerPort: 7200}
          {{- $scheme := hasKey .Values.settings "TIDEPOOL_TLS_CERT_FILE" | ternary "HTTPS" "HTTP" }}
          readinessProbe:
            httpGet: {path: /api/v1/ready, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          # Not /health, which fails when a pool runs low: the worst moment for a restart.
          livenessProbe:
            httpGet: {path: /api/v1/version, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.server.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.runners.template }}
            - {name: template, mountPath: /etc/tidepool-template}
            {{- end }}
            {{- range .Values.server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ .Release.Name }}-data}}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.runners.template }}
        - {name: template, configMap: {name: {{ .Release.Name }}-template}}
        {{- end }}
        {{- range .Values.server.volumes }}
        - {{ toJson . }}
        {{- end }}
