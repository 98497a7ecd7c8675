# scripts/render-deploy makes this from chart/templates/deployment.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lbaddr-controller
  labels:
    app.kubernetes.io/name: lbaddr-controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: lbaddr-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lbaddr-controller
    spec:
      serviceAccountName: lbaddr-controller
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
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
          image: "lbaddr:0.2.0"
          args:
            - controller
            - --listen=0.0.0.0:8080
            - --log-format=json
            - --settings=/etc/lbaddr/settings.yaml
            - --lease-namespace=$(POD_NAMESPACE)
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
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
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
