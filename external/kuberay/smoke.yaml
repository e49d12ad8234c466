# Trains `tiny` for two steps on two CPU pods: a test of the image, the volume and the network.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ragen-smoke
spec:
  entrypoint: >-
    ragen train --config-name tiny
    trainer.total_training_steps=2 trainer.local_log_dir=/shared/runs
    trainer.ray_address=auto trainer.device=cpu trainer.cluster_timeout_s=900
    trainer.nnodes=2 trainer.n_gpus_per_node=1
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # Ray does not start without a token, and KubeRay makes one
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template: &pod
        spec:
          containers:
            - name: ray
              image: REGISTRY/ragen:TAG
              volumeMounts:
                - {name: shared, mountPath: /shared}
              resources:
                limits: {cpu: "2", memory: 8Gi}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: ragen}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template: *pod
