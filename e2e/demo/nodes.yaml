# The demo's nodes. No kubelet runs, so each states its own capacity.
apiVersion: v1
kind: Node
metadata:
  name: small
  labels: {disk: hdd}
status:
  capacity: {cpu: "2", memory: 8Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: large
  labels: {disk: ssd}
status:
  capacity: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: reserved
spec:
  taints:
    - {key: team, value: research, effect: NoSchedule}
status:
  capacity: {cpu: "16", memory: 64Gi, pods: "110"}
