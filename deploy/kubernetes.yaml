# Set the image and the two claims; see docs/clusters.md.
apiVersion: v1
kind: Service
metadata:
  name: wsi-engine-scheduler
spec:
  selector: {app: wsi-engine, role: scheduler}
  ports: [{name: tls, port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wsi-engine-scheduler
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: wsi-engine, role: scheduler}}
  template:
    metadata:
      labels: {app: wsi-engine, role: scheduler}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: scheduler
          image: wsi-engine
          args: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env: [{name: DASK_CONFIG, value: /tls/dask.yaml}]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: wsi-engine-tls}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wsi-engine-workers
spec:
  replicas: 8
  selector: {matchLabels: {app: wsi-engine, role: worker}}
  template:
    metadata:
      labels: {app: wsi-engine, role: worker}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: worker
          image: wsi-engine
          args: [dask, worker, "tls://wsi-engine-scheduler:8786", --nthreads, "1", --memory-limit, "0",
                 --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env: [{name: DASK_CONFIG, value: /tls/dask.yaml}]
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: slides, mountPath: /slides, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - {name: tls, secret: {secretName: wsi-engine-tls}}
        - {name: slides, persistentVolumeClaim: {claimName: slides, readOnly: true}}
        - {name: results, persistentVolumeClaim: {claimName: results}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wsi-engine
spec:
  podSelector: {matchLabels: {app: wsi-engine}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: wsi-engine}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: wsi-engine-run
spec:
  backoffLimit: 3  # each try continues the last
  podFailurePolicy:
    rules: [{action: FailJob, onExitCodes: {operator: In, values: [1]}}]  # it finished, and a slide failed
  template:
    metadata:
      labels: {app: wsi-engine}
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      initContainers:
        - name: wait-for-scheduler  # its node may still be pulling the image
          image: wsi-engine
          command: [bash, -c, "until (echo >/dev/tcp/wsi-engine-scheduler/8786) 2>/dev/null; do sleep 5; done"]
      containers:
        - name: run
          image: wsi-engine
          args: [wsi-engine, run, /slides, --out, /results, --scheduler, "tls://wsi-engine-scheduler:8786"]
          env: [{name: DASK_CONFIG, value: /tls/dask.yaml}]
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: slides, mountPath: /slides, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - {name: tls, secret: {secretName: wsi-engine-tls}}
        - {name: slides, persistentVolumeClaim: {claimName: slides, readOnly: true}}
        - {name: results, persistentVolumeClaim: {claimName: results}}
