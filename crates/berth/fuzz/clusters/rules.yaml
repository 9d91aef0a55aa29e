# kube-scheduler's rules, load readings and a gang.
- kind: Node
  metadata:
    name: node
    labels: {kubernetes.io/hostname: node, size: "8"}
    annotations:
      cpu_usage_avg_5m: 0.32000,2030-01-01T07:59:13Z
      node_hot_value: 1,2029-12-31T23:59:13Z
  spec: {taints: [{key: team, value: a, effect: NoSchedule}]}
  status:
    allocatable: {cpu: 7500m, memory: 32Gi, pods: "110"}
    images: [{names: ["example.com/app:1"], sizeBytes: 90000000}]
- kind: Pod
  metadata: {name: leaving, labels: {app: web}, deletionTimestamp: "2030-01-01T00:00:30Z"}
  spec: {nodeName: node, containers: [{name: a, resources: {requests: {cpu: "1"}}}]}
  status:
    phase: Running
    conditions: [{type: PodScheduled, status: "True", lastTransitionTime: "2029-12-31T23:59:59Z"}]
- kind: Pod
  metadata:
    name: member
    creationTimestamp: "2029-12-31T23:59:59Z"
    labels: {app: job, pod-group.scheduling.sigs.k8s.io/name: job, pod-group.scheduling.sigs.k8s.io/min-available: "1"}
    annotations: {berth.scheduler/footprint: "cpu=500m,networkIn=2Mi"}
  spec:
    priority: 1
    overhead: {memory: 1.5Gi}
    nodeSelector: {size: "8"}
    tolerations: [{key: team, operator: Equal, value: a, effect: NoSchedule}]
    volumes: [{name: disk, gcePersistentDisk: {pdName: data, readOnly: true}}]
    initContainers: [{name: log, restartPolicy: Always, resources: {requests: {cpu: 100m}}}]
    containers:
      - name: a
        image: example.com/app:1
        ports: [{hostPort: 80, hostIP: 127.0.0.1, protocol: TCP}]
        resources: {requests: {cpu: "1", memory: 1Gi}}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: size, operator: Gt, values: ["4"]}]}]
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchExpressions: [{key: app, operator: In, values: [web, job]}]}
    topologySpreadConstraints:
      - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: job}}}
