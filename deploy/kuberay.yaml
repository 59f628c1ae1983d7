# An autoscaling cluster for KubeRay 1.6 or later. It needs an image with icl-ray installed, and a
# ReadWriteMany volume claim named icl-ray-shared. docs/clusters.md explains the rest.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: icl-ray
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        containers:
          - name: head
            image: &image CHANGE/icl-ray:0.1.0
            env: &env
              - {name: ICL_RAY_HOME, value: /shared/icl-ray}
              - {name: HF_HOME, value: /shared/huggingface}
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.default.svc.cluster.local:5000"}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: shared, mountPath: /shared}
        volumes: &volumes
          - name: shared
            persistentVolumeClaim: {claimName: icl-ray-shared}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              env: *env
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts: *mounts
          volumes: *volumes
