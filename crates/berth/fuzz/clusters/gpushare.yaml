- kind: Node
  metadata: {name: gpu}
  status:
    capacity: {aliyun.com/gpu-mem: "30", aliyun.com/gpu-count: "2"}
    allocatable: {pods: "110", aliyun.com/gpu-mem: "30", aliyun.com/gpu-count: "2"}
- kind: ConfigMap
  metadata: {namespace: kube-system, name: unhealthy-gpu-gpu}
  data: {gpus: "1"}
- kind: Pod
  metadata: {name: share}
  spec: {containers: [{name: a, resources: {limits: {aliyun.com/gpu-mem: "7"}}}]}
