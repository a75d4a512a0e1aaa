# For the Dask operator. Set the image and the two claims; see docs/clusters.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: wsi-engine
spec:
  scheduler:
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: scheduler
          image: wsi-engine
          args: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env: [{name: DASK_CONFIG, value: /tls/dask.yaml}]
          ports: [{name: tcp-comm, containerPort: 8786, protocol: TCP}]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: wsi-engine-tls}}]
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: wsi-engine, dask.org/component: scheduler}
      ports: [{name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}]
  worker:
    replicas: 8
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: worker
          image: wsi-engine
          args: [dask, worker, "tls://wsi-engine-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "1",
                 --memory-limit, "0", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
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
  podSelector: {matchLabels: {dask.org/cluster-name: wsi-engine}}
  ingress:
    - from: [{podSelector: {matchLabels: {dask.org/cluster-name: wsi-engine}}}]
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
      labels: {dask.org/cluster-name: wsi-engine}
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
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
