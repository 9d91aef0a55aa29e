# Some clusters keep system-cluster-critical for kube-system. This is the highest value that is open to all.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth
value: 1000000000
description: For the Berth scheduler's own pods.
