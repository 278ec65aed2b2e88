{{- if .Values.workers.replicas }}
{{- if not .Values.storesSecret }}
{{- fail "workers need storesSecret, which names the database and the blob store" }}
{{- end }}
{{- $places := int .Values.workers.places }}
{{- $runnersMemory := int .Values.workers.runnersMemoryMiB }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-workers
  namespace: {{ .Release.Namespace }}
  labels: {{- include "tidepool.workerSelector" . | nindent 4 }}
spec:
  replicas: {{ .Values.workers.replicas }}
  selector:
    matchLabels: {{- include "tidepool.workerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tidepool.workerSelector" . | nindent 8 }}
    spec:
      # A worker needs no right in the cluster.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # After the grace come the last reports, and the removal of sandboxes.
      terminationGracePeriodSeconds: {{ add (int .Values.workers.graceSeconds) 30 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.workers.nodeSelector }}
      tolerations: {{ toJson .Values.workers.tolerations }}
      priorityClassName: {{ quote .Values.workers.priorityClassName }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tidepool.workerSelector" . | nindent 14 }}
      containers:
        - name: worker
          {{- include "tidepool.image" . | nindent 10 }}
          command: [tidepool, worker, --listen, "0.0.0.0:7201", --data-dir, /data]
          envFrom:
            - secretRef: {name: {{ quote .Values.storesSecret }}}
          env:
            {{- $own := dict "TIDEPOOL_RUNS_AT_ONCE" (toString $places) "TIDEPOOL_LOCAL_MEMORY" (printf "%dMiB" $runnersMemory) }}
            {{- $_ := set $own "TIDEPOOL_SHUTDOWN_GRACE" (printf "%ds" (int .Values.workers.graceSeconds)) }}
            {{- $defaults := dict "TIDEPOOL_DATABASE_CONNECTIONS" "2" }}
            {{- include "tidepool.settings" (merge $own .Values.workers.settings $defaults) | nindent 12 }}
          ports:
            - {name: status, containerPort: 7201}
          readinessProbe:
            httpGet: {path: /api/v1/ready, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /api/v1/health, port: status}
            timeoutSeconds: 5
            failureThreshold: 6
          # Sandboxes have cgroups beside the pod's, which no limit would bound. The settings above do, and these
          # requests keep that room free.
          resources:
            requests: {cpu: {{ $places }}, memory: {{ add $runnersMemory 512 }}Mi}
          # It makes namespaces, mounts and cgroups. That is root on the node.
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- range .Values.workers.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        {{- range .Values.workers.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
