# Runs and downloaded models. Every pod mounts it, so its storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ragen
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
