# A cluster in which pods are stuck in twenty-three ways. docs/troubleshooting.md walks through it.
#   berth top --from config/example/messy.yaml --summary
#   berth explain --from config/example/messy.yaml -A
{apiVersion: v1, kind: Namespace, metadata: {name: batch}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: research}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: serving}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: students}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: training}}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  labels: {kubernetes.io/hostname: cpu-1, pool: general}
status:
  capacity: &all {cpu: "32", memory: 128Gi, pods: "110"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-2
  labels: {kubernetes.io/hostname: cpu-2, pool: general}
status:
  capacity: &all {cpu: "16", memory: 64Gi, pods: "110"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: t4-1
  labels: {kubernetes.io/hostname: t4-1, pool: t4}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "t4-1-0", "index": 0, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "t4-1-1", "index": 1, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  capacity: &all {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "20"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: t4-2
  labels: {kubernetes.io/hostname: t4-2, pool: t4}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "t4-2-0", "index": 0, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "t4-2-1", "index": 1, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  capacity: &all {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "20"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: t4-3
  labels: {kubernetes.io/hostname: t4-3, pool: t4}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "t4-3-0", "index": 0, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "t4-3-1", "index": 1, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
spec: {unschedulable: true}
status:
  capacity: &all {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "20"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: t4-4
  labels: {kubernetes.io/hostname: t4-4, pool: t4}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "t4-4-0", "index": 0, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "t4-4-1", "index": 1, "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoSchedule}]}
status:
  capacity: &all {cpu: "48", memory: 192Gi, pods: "110", nvidia.com/gpu: "20"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: a100-1
  labels: {kubernetes.io/hostname: a100-1, pool: a100}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "a100-1-0", "index": 0, "count": 10, "devmem": 40960, "devcore": 100, "type": "NVIDIA A100-SXM4-40GB", "health": true},
      {"id": "a100-1-1", "index": 1, "count": 10, "devmem": 40960, "devcore": 100, "type": "NVIDIA A100-SXM4-40GB", "health": true}]
status:
  capacity: &all {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "20"}
  allocatable: *all
---
# Its second card has failed under a running pod.
apiVersion: v1
kind: Node
metadata:
  name: a100-2
  labels: {kubernetes.io/hostname: a100-2, pool: a100}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "a100-2-0", "index": 0, "count": 10, "devmem": 40960, "devcore": 100, "type": "NVIDIA A100-SXM4-40GB", "health": true},
      {"id": "a100-2-1", "index": 1, "count": 10, "devmem": 40960, "devcore": 100, "type": "NVIDIA A100-SXM4-40GB", "health": false}]
status:
  capacity: &all {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "20"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: l40s-1
  labels: {kubernetes.io/hostname: l40s-1, pool: l40s}
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "l40s-1-0", "index": 0, "count": 10, "devmem": 46068, "devcore": 100, "type": "NVIDIA L40S", "health": true}]
spec: {taints: [{key: reserved, value: demo, effect: NoSchedule}]}
status:
  capacity: &all {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "10"}
  allocatable: *all
---
apiVersion: v1
kind: Node
metadata:
  name: npu-1
  labels: {kubernetes.io/hostname: npu-1, pool: npu}
  annotations:
    hami.io/node-register-Ascend910B3: >-
      [{"id": "npu-1-0", "index": 0, "count": 4, "devmem": 65536, "devcore": 20, "type": "Ascend910B3", "health": true},
      {"id": "npu-1-1", "index": 1, "count": 4, "devmem": 65536, "devcore": 20, "type": "Ascend910B3", "health": true}]
status:
  capacity: &all {cpu: "4", memory: 16Gi, pods: "110", huawei.com/Ascend910B3: "8"}
  allocatable: *all
---
apiVersion: v1
kind: ResourceQuota
metadata: {namespace: students, name: cards}
spec:
  hard: {limits.nvidia.com/gpumem: "5000"}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: scratch-t4-2}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /scratch}
  claimRef: {namespace: research, name: home}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [t4-2]}]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: research, name: home, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}, volumeName: scratch-t4-2}
status: {phase: Bound}
---
# The running pods.
apiVersion: v1
kind: Pod
metadata: {namespace: batch, name: etl}
spec:
  schedulerName: berth
  nodeName: cpu-1
  containers:
    - {name: main, image: app, resources: {limits: {cpu: "32"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: batch
  name: ingest
  labels: {app: ingest}
spec:
  schedulerName: berth
  nodeName: cpu-2
  containers:
    - {name: main, image: app, resources: {limits: {cpu: "6"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {namespace: batch, name: compact}
spec:
  schedulerName: berth
  nodeName: cpu-2
  containers:
    - {name: main, image: app, resources: {limits: {cpu: "4"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: chat-5f6d-a
  labels: {pod-template-hash: 5f6d}
  annotations: {hami.io/vgpu-devices-allocated: "t4-1-0,NVIDIA,12000,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat-5f6d, uid: chat-5f6d, controller: true}]
spec:
  schedulerName: berth
  nodeName: t4-1
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "12000"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: embed
  annotations: {hami.io/vgpu-devices-allocated: "t4-1-1,NVIDIA,8000,0:;"}
spec:
  schedulerName: berth
  nodeName: t4-1
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8000"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: students
  name: lab-1
  annotations: {hami.io/vgpu-devices-allocated: "t4-1-1,NVIDIA,3000,0:;"}
spec:
  schedulerName: berth
  nodeName: t4-1
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "3000"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: indexer
  annotations: {hami.io/vgpu-devices-allocated: "t4-2-0,NVIDIA,10000,0:;"}
spec:
  schedulerName: berth
  nodeName: t4-2
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "10000"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: eval
  annotations: {hami.io/vgpu-devices-allocated: "t4-2-1,NVIDIA,11000,0:;"}
spec:
  schedulerName: berth
  nodeName: t4-2
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "11000"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: finetune-0
  labels: {pod-group.scheduling.sigs.k8s.io/name: finetune, pod-group.scheduling.sigs.k8s.io/min-available: "2"}
  annotations: {hami.io/vgpu-devices-allocated: "a100-1-0,NVIDIA,40960,100:;"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]
spec:
  schedulerName: berth
  nodeName: a100-1
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: rerank
  annotations: {hami.io/vgpu-devices-allocated: "a100-1-1,NVIDIA,30000,0:;"}
spec:
  schedulerName: berth
  nodeName: a100-1
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "30000"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: vision
  annotations: {hami.io/vgpu-devices-allocated: "a100-2-0,NVIDIA,28000,0:;"}
spec:
  schedulerName: berth
  nodeName: a100-2
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "28000"}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: sweep
  annotations: {hami.io/vgpu-devices-allocated: "a100-2-1,NVIDIA,20000,0:;"}
spec:
  schedulerName: berth
  nodeName: a100-2
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "20000"}}}
status: {phase: Running}
---
# The Pending pods. This one needs more than any card in service has free.
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: large-slice}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "20000", cpu: "2"}}}
---
# The cards are called "NVIDIA-Tesla T4".
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: model-typo
  annotations: {nvidia.com/use-gputype: Tesla-T4}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}}}
---
# The label is "a100".
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: pool-typo}
spec:
  schedulerName: berth
  nodeSelector: {pool: A100}
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: resource-typo}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000", nvidia.com/gpucroes: "10"}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: scheduler-typo}
spec:
  schedulerName: breth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}}}
---
# The key is nvidia.com/use-gputype.
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: key-typo
  annotations: {nvidia.com/use-gpu-type: A100}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "14000"}}}
---
# The unit is MiB.
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: gibibytes}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: 4Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: no-count}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpumem: "4000"}}}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: no-such-model
  annotations: {nvidia.com/use-gputype: H200}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: eight-cards}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "8"}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: on-a-cordon}
spec:
  schedulerName: berth
  nodeSelector: {kubernetes.io/hostname: t4-3}
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}}}
---
# Its local volume is on a node whose cards are nearly full.
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: notebook}
spec:
  schedulerName: berth
  volumes: [{name: home, persistentVolumeClaim: {claimName: home}}]
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8000"}}}
---
# Each container fits on the empty card, and all three do not.
apiVersion: v1
kind: Pod
metadata: {namespace: research, name: pipeline}
spec:
  schedulerName: berth
  nodeSelector: {pool: l40s}
  tolerations: [{key: reserved, operator: Exists}]
  containers:
    - {name: a, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "32768"}}}
    - {name: b, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "10240"}}}
    - {name: c, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "6144"}}}
---
# Its namespace's quota is in use.
apiVersion: v1
kind: Pod
metadata: {namespace: students, name: lab-2}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "3000"}}}
---
# It asks for more than the whole quota.
apiVersion: v1
kind: Pod
metadata: {namespace: students, name: thesis}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8000"}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: batch, name: wide}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {cpu: "64"}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: batch, name: report}
spec:
  schedulerName: berth
  nodeSelector: {pool: general}
  containers:
    - {name: main, image: app, resources: {limits: {cpu: "8"}}}
---
# Its claim does not exist.
apiVersion: v1
kind: Pod
metadata: {namespace: batch, name: backup}
spec:
  schedulerName: berth
  volumes: [{name: data, persistentVolumeClaim: {claimName: archive}}]
  containers:
    - {name: main, image: app, resources: {limits: {cpu: "1"}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: batch, name: loner}
spec:
  schedulerName: berth
  nodeSelector: {pool: general}
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: pool, labelSelector: {matchLabels: {app: ingest}}}]}}
  containers:
    - {name: main, image: app, resources: {limits: {cpu: "1"}}}
---
# A rolling update, whose old replica has the only card that would do.
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: chat-7c9b-a
  labels: {pod-template-hash: 7c9b}
  annotations: {nvidia.com/use-gputype: T4}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat-7c9b, uid: chat-7c9b, controller: true}]
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "12000"}}}
---
# The replacement for a member of a gang that has started.
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: finetune-1
  labels: {pod-group.scheduling.sigs.k8s.io/name: finetune, pod-group.scheduling.sigs.k8s.io/min-available: "2"}
  annotations: {nvidia.com/use-gputype: A100}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1"}}}
---
# A gang of four, of which two would fit.
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: pretrain-0
  labels: {pod-group.scheduling.sigs.k8s.io/name: pretrain, pod-group.scheduling.sigs.k8s.io/min-available: "4"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, uid: pretrain, controller: true}]
spec:
  schedulerName: berth
  nodeSelector: {pool: a100}
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "10000"}}}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: pretrain-1
  labels: {pod-group.scheduling.sigs.k8s.io/name: pretrain, pod-group.scheduling.sigs.k8s.io/min-available: "4"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, uid: pretrain, controller: true}]
spec:
  schedulerName: berth
  nodeSelector: {pool: a100}
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "10000"}}}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: pretrain-2
  labels: {pod-group.scheduling.sigs.k8s.io/name: pretrain, pod-group.scheduling.sigs.k8s.io/min-available: "4"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, uid: pretrain, controller: true}]
spec:
  schedulerName: berth
  nodeSelector: {pool: a100}
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "10000"}}}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: pretrain-3
  labels: {pod-group.scheduling.sigs.k8s.io/name: pretrain, pod-group.scheduling.sigs.k8s.io/min-available: "4"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, uid: pretrain, controller: true}]
spec:
  schedulerName: berth
  nodeSelector: {pool: a100}
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "10000"}}}
---
# A gang of three, of which two exist.
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: tune-0
  labels: {pod-group.scheduling.sigs.k8s.io/name: tune, pod-group.scheduling.sigs.k8s.io/min-available: "3"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: tune, uid: tune, controller: true}]
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "1000"}}}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: training
  name: tune-1
  labels: {pod-group.scheduling.sigs.k8s.io/name: tune, pod-group.scheduling.sigs.k8s.io/min-available: "3"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: tune, uid: tune, controller: true}]
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "1000"}}}
