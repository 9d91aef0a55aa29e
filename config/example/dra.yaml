# Two nodes as NVIDIA's DRA driver publishes them, and three workloads. Try: berth simulate config/example/dra.yaml
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: dgx-1}, status: &status {allocatable: {cpu: 64, memory: 512Gi, pods: 110}}}
  - {apiVersion: v1, kind: Node, metadata: {name: dgx-2}, status: *status}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: dgx-1-gpu.nvidia.com}
    spec:
      driver: gpu.nvidia.com
      nodeName: dgx-1
      pool: {name: dgx-1, generation: 1, resourceSliceCount: 1}
      devices: &devices
        - name: gpu-0
          <<: &h100
            attributes:
              type: {string: gpu}
              productName: {string: NVIDIA H100 80GB HBM3}
              cudaComputeCapability: {version: 9.0.0}
            capacity:
              memory: {value: 80Gi}
        - {name: gpu-1, <<: *h100}
        - {name: gpu-2, <<: *h100}
        - {name: gpu-3, <<: *h100}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: dgx-2-gpu.nvidia.com}
    spec:
      driver: gpu.nvidia.com
      nodeName: dgx-2
      pool: {name: dgx-2, generation: 1, resourceSliceCount: 1}
      devices: *devices
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
    - cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel: {expression: "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  replicas: 3
  selector: {matchLabels: {app: server}}
  template:
    metadata: {labels: {app: server}}
    spec:
      schedulerName: berth
      resourceClaims: [{name: gpu, resourceClaimTemplateName: one-gpu}]
      containers:
        - {name: main, image: app, resources: {claims: [{name: gpu}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: four}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 4}}]
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  schedulerName: berth
  resourceClaims: [{name: gpu, resourceClaimName: four}]
  containers: [{name: main, image: app, resources: {claims: [{name: gpu}]}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: two}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]
---
apiVersion: v1
kind: Pod
metadata: {name: tuner}
spec:
  schedulerName: berth
  resourceClaims: [{name: gpu, resourceClaimName: two}]
  containers: [{name: main, image: app, resources: {claims: [{name: gpu}]}}]
