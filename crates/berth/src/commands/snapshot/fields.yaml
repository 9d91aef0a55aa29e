# The fields that a snapshot keeps, by kind. A field with no value is kept whole; in a list, each item is treated alike.
# Of a pod's or node's annotations, only those that some plugin reads are kept. Of those that look like a slip for
# a request, and of a workload's own requests, only the keys are kept.
every kind:
  metadata:
    name:
    namespace:
    uid:
    resourceVersion:
    creationTimestamp:
    deletionTimestamp:
    ownerReferences: {apiVersion, kind, name, uid, controller}

Node:
  metadata: {labels, annotations}
  spec: {taints, unschedulable}
  status: {capacity, allocatable, images, declaredFeatures}

Pod:
  metadata: {labels, annotations, generation}
  spec:
    activeDeadlineSeconds:
    affinity:
    containers: &container
      name:
      image:
      resources:
      restartPolicy:
      restartPolicyRules: {action}
      securityContext: {privileged}
      ports: {containerPort, hostPort, hostIP, protocol}
      # scrub.rs keeps only the one hook that a device plugin requires.
      lifecycle: {postStart: {exec}}
      volumeMounts: &mounts {bindMountOptions}
    initContainers: *container
    ephemeralContainers: {volumeMounts: *mounts}
    hostNetwork:
    hostUsers:
    nodeName:
    nodeSelector:
    overhead:
    preemptionPolicy:
    priority:
    priorityClassName:
    resourceClaims:
    resources:
    runtimeClassName:
    schedulerName:
    schedulingGates:
    schedulingGroup:
    tolerations:
    topologySpreadConstraints:
    workloadRef:
    volumes:
      name:
      persistentVolumeClaim:
      ephemeral: {}
      emptyDir: {medium}
      hostPath: {}
      <<: &disks
        awsElasticBlockStore: {volumeID, readOnly}
        azureDisk: {diskURI, readOnly}
        cinder: {volumeID, readOnly}
        gcePersistentDisk: {pdName, readOnly}
        iscsi: {iqn, readOnly}
        portworxVolume: {volumeID, readOnly}
        rbd: {image, pool, monitors, readOnly}
  status:
    phase:
    reason:
    startTime:
    nominatedNodeName:
    resourceClaimStatuses:
    extendedResourceClaimStatus: {resourceClaimName}
    nodeAllocatableResourceClaimStatuses:
    allocatedResources:
    resources:
    resize:
    # scrub.rs keeps only the condition types that scheduling reads.
    conditions: {type, status, reason, message, lastTransitionTime}
    containerStatuses: {name, resources, allocatedResources}
    initContainerStatuses: {name, resources, allocatedResources, state: {terminated: {exitCode}}}

Namespace:
  metadata: {labels}

Service: &selector
  spec: {selector}
ReplicationController: *selector
ReplicaSet: &workload
  <<: *selector
  metadata: {annotations}
StatefulSet: *workload

PodDisruptionBudget:
  spec: {selector, unhealthyPodEvictionPolicy}
  status: {disruptionsAllowed, disruptedPods, currentHealthy, desiredHealthy}

LimitRange:
  spec: {limits}

PriorityClass: {value, globalDefault, preemptionPolicy}

RuntimeClass: {handler, overhead, scheduling}

ResourceQuota:
  spec: {hard, scopes, scopeSelector}
  status: {used}

# Only the ConfigMaps that some plugin reads are kept.
ConfigMap:
  data: {device-config.yaml, ascend-config.yaml, gpus}

# A driver's configuration is left out everywhere: it may hold anything, and decides no placement.
ResourceClaim:
  metadata: {finalizers}
  spec: &claim {devices: {requests, constraints}}
  status:
    reservedFor:
    allocation: {nodeSelector, allocationTimestamp, devices: {results}}
    devices: {driver, pool, device, shareID, conditions: {type, status}}

ResourceClaimTemplate:
  spec: {spec: *claim}

ResourceSlice: {spec}

DeviceClass:
  spec: {selectors, extendedResourceName}

DeviceTaintRule: {spec}

PersistentVolumeClaim:
  metadata:
    annotations:
      pv.kubernetes.io/bind-completed:
      volume.beta.kubernetes.io/storage-class:
      volume.kubernetes.io/selected-node:
  spec:
    <<: &traits {accessModes, storageClassName, volumeAttributesClassName, volumeMode}
    resources:
    selector:
    volumeName:
  status: {phase}

PersistentVolume:
  metadata:
    labels:
    annotations:
      volume.beta.kubernetes.io/storage-class:
  spec:
    <<: [*traits, *disks]
    capacity:
    claimRef: {namespace, name, uid}
    csi: {driver, volumeHandle}
    nodeAffinity:
  status: {phase}

StorageClass:
  metadata:
    annotations:
      storageclass.beta.kubernetes.io/is-default-class:
      storageclass.kubernetes.io/is-default-class:
  allowedTopologies:
  provisioner:
  volumeBindingMode:

CSIDriver:
  spec: {storageCapacity, preventPodSchedulingIfMissing}

CSINode:
  spec:
    drivers: {name, allocatable}

CSIStorageCapacity:
  capacity:
  maximumVolumeSize:
  nodeTopology:
  storageClassName:

VolumeAttachment:
  spec: {attacher, nodeName, source: {persistentVolumeName}}

# Those of scheduler-plugins, Volcano and Kubernetes.
PodGroup:
  spec:
    minMember:
    minTaskMember:
    networkTopology: {mode}
    subGroupPolicy: {name}
    schedulingPolicy:
    schedulingConstraints:
    disruptionMode:
    parentCompositePodGroupName:

Workload:
  spec:
    podGroups: {name, policy}
