apiVersion: apps/v1
kind: Deployment
metadata:
  name: lbaddr-controller
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: lbaddr-controller
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: lbaddr-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lbaddr-controller
      annotations: {lbaddr/settings-checksum: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum | quote }}}
    spec:
      serviceAccountName: lbaddr-controller
      {{- if .Values.priorityClassName }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      {{- else if eq .Release.Namespace "kube-system" }}
      priorityClassName: system-cluster-critical
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lbaddr-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: defaults
          configMap: {name: lbaddr-defaults}
      containers:
        - name: controller
          {{- $image := required "image.repository is not set: build deploy/Dockerfile, push it, and pass --set image.repository=IMAGE" .Values.image.repository }}
          image: {{ printf "%s:%s" $image (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - controller
            - --listen=0.0.0.0:8080
            - --log-format=json
            - --settings=/etc/lbaddr/settings.yaml
            - --lease-namespace=$(POD_NAMESPACE)
            {{- range .Values.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom:
            - configMapRef:
                name: lbaddr-settings
          volumeMounts:
            - {name: defaults, mountPath: /etc/lbaddr, readOnly: true}
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
