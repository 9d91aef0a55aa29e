# A pod whose claim has a misspelt StorageClass:
#   berth explain --from config/example/cluster.yaml -f config/example/claim.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: fast
provisioner: csi.example.com
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  storageClassName: fsat
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: database
spec:
  schedulerName: berth
  containers:
    - name: main
      image: database
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: data}
