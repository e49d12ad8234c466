# Trains on two pods of four GPUs. The driver and the environments run on the head, which has none.
# Keep trainer.nnodes equal to the workers' replicas, and trainer.n_gpus_per_node to their GPUs.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ragen-train
spec:
  entrypoint: >-
    ragen train --config-name _2_sokoban
    trainer.experiment_name=sokoban trainer.local_log_dir=/shared/runs
    trainer.ray_address=auto trainer.device=cuda trainer.cluster_timeout_s=900
    trainer.nnodes=2 trainer.n_gpus_per_node=4
  # If the head dies, KubeRay makes a new cluster and the same command resumes.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # Ray does not start without a token, and KubeRay makes one
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/ragen:TAG
              env: &env
                - {name: HF_HOME, value: /shared/huggingface}
              envFrom: &secrets
                - secretRef: {name: ragen, optional: true}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: memory, mountPath: /dev/shm}
              resources:
                limits: {cpu: "8", memory: 32Gi}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: ragen}
            - name: memory  # NCCL and Ray need more than a container's 64 MB
              emptyDir: {medium: Memory}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *env
                envFrom: *secrets
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}
            volumes: *volumes
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
