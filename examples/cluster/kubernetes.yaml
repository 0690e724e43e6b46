# Serves one model from two pods, with a GPU in each, at http://troupe:8000.
# No Kubernetes cluster has run this manifest.
#
# It needs an image with troupe on PATH, a claim named troupe-model that both pods can mount,
# holding the model, and two keys:
#
#   kubectl create secret generic troupe \
#       --from-literal=cluster="$(openssl rand -hex 32)" \
#       --from-literal=api="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: troupe-ranks
spec:
  clusterIP: None
  # The leader cannot be ready before its workers join, so they must find it while it is not.
  publishNotReadyAddresses: true
  selector: {app: troupe, role: leader}
  ports:
    - {name: ranks, port: 29400}
---
apiVersion: v1
kind: Service
metadata:
  name: troupe
spec:
  selector: {app: troupe, role: leader}
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: troupe-leader
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: troupe, role: leader}
  template:
    metadata:
      labels: {app: troupe, role: leader}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # past --drain-timeout
      containers:
        - name: troupe
          image: troupe:latest
          command: [troupe, serve, /model, --host, "0.0.0.0", --devices, "0"]
          args: [--tensor-parallel, "2", --listen, "0.0.0.0:29400"]
          env:
            - name: TROUPE_CLUSTER_KEY
              valueFrom:
                secretKeyRef: {name: troupe, key: cluster}
            - name: TROUPE_API_KEY
              valueFrom:
                secretKeyRef: {name: troupe, key: api}
          # /health answers while the model loads, so there is no need for a startupProbe.
          livenessProbe:
            httpGet: {path: /health, port: 8000}
          readinessProbe:
            httpGet: {path: /ready, port: 8000}
          resources:
            limits: {nvidia.com/gpu: 1, cpu: "4", memory: 32Gi}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
      volumes:
        - name: model
          persistentVolumeClaim: {claimName: troupe-model}
---
# A worker that starts again rejoins, and the streams go on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: troupe-worker
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: troupe, role: worker}
  template:
    metadata:
      labels: {app: troupe, role: worker}
    spec:
      enableServiceLinks: false
      containers:
        - name: troupe
          image: troupe:latest
          command: [troupe, worker, /model, --devices, "0", --leader, "troupe-ranks:29400"]
          env:
            - name: TROUPE_CLUSTER_KEY
              valueFrom:
                secretKeyRef: {name: troupe, key: cluster}
          resources:
            limits: {nvidia.com/gpu: 1, cpu: "4", memory: 32Gi}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
      volumes:
        - name: model
          persistentVolumeClaim: {claimName: troupe-model}
