# Answers a file of requests with one model on two pods, with a GPU in each.
# No Kubernetes cluster has run this manifest.
#
# It needs an image with troupe on PATH, a claim named troupe-data that both pods can mount, holding
# model/ and requests.jsonl, and a key:
#
#   kubectl create secret generic troupe --from-literal=key="$(openssl rand -hex 32)"
#
# The replies are in the log of pod 0.
apiVersion: v1
kind: Service
metadata:
  name: troupe
spec:
  clusterIP: None
  # The leader cannot be ready before its workers join, so they must find it while it is not.
  publishNotReadyAddresses: true
  selector:
    app: troupe
  ports:
    - name: ranks
      port: 29400
---
apiVersion: batch/v1
kind: Job
metadata:
  name: troupe
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 4
  template:
    metadata:
      labels:
        app: troupe
    spec:
      subdomain: troupe
      # A worker that starts again rejoins. A leader that does begins the file anew.
      restartPolicy: OnFailure
      containers:
        - name: troupe
          image: troupe:latest
          command: [troupe, batch, /data/model, /data/requests.jsonl]
          args: [--devices, "0", --listen, "0.0.0.0:29400"]
          env:
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: WORLD_SIZE
              value: "2"
            - name: MASTER_ADDR
              value: troupe-0.troupe
            - name: TROUPE_CLUSTER_KEY
              valueFrom:
                secretKeyRef: {name: troupe, key: key}
          resources:
            limits: {nvidia.com/gpu: 1, cpu: "4", memory: 32Gi}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: troupe-data}
