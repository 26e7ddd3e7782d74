# An indexing job for the Dask Kubernetes operator. Push the image of deploy/Dockerfile and name it below, then:
#   kubectl create secret generic codemaps-s3 --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: codemaps
spec:
  job:
    spec:
      restartPolicy: OnFailure # the job resumes
      containers:
        - name: job
          image: &image codemaps:latest
          args: [codemaps, index, s3://my-bucket/photos.zarr, s3://my-bucket/photos, --scheduler, "tcp://codemaps-scheduler:8786"]
          envFrom: &credentials
            - secretRef: {name: codemaps-s3}
  cluster:
    spec:
      worker:
        replicas: 16
        spec:
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --no-dashboard]
              envFrom: *credentials
              resources:
                requests: {cpu: "1", memory: 3Gi}
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: codemaps, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
---
# Whoever reaches a Dask scheduler can run code on its workers, so other namespaces are kept out.
# If the operator runs in another namespace, add it here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: codemaps
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: codemaps}
  ingress:
    - from:
        - podSelector: {}
