# Every type within Kubernetes' Pod and Node, with the fields that Berth reads and those that play no part in scheduling.
# A field counts as read if Berth decodes it anywhere that its type is used.
#
# Some irrelevant fields do restrict where a pod can run, such as `os` and `runtimeHandlers`. kube-scheduler does not
# read them either, and leaves them to node selectors. `podPreemptionPolicy` concerns only preemption for a resize,
# which Berth does not do. A controller turns `volumeClaimTemplate` into a claim;
# for a manifest that was never applied, Berth does so before it decodes the pod.
AWSElasticBlockStoreVolumeSource:
  read: readOnly volumeID
  irrelevant: fsType partition
Affinity:
  read: nodeAffinity podAffinity podAntiAffinity
AppArmorProfile:
  irrelevant: localhostProfile type
AttachedVolume:
  irrelevant: devicePath name
AzureDiskVolumeSource:
  read: diskURI readOnly
  irrelevant: cachingMode diskName fsType kind
AzureFileVolumeSource:
  irrelevant: readOnly secretName shareName
CSIVolumeSource:
  irrelevant: driver fsType nodePublishSecretRef readOnly volumeAttributes
Capabilities:
  irrelevant: add drop
CephFSVolumeSource:
  irrelevant: monitors path readOnly secretFile secretRef user
CinderVolumeSource:
  read: readOnly volumeID
  irrelevant: fsType secretRef
ClusterTrustBundleProjection:
  irrelevant: labelSelector name optional path signerName user
ConfigMapEnvSource:
  irrelevant: name optional
ConfigMapKeySelector:
  irrelevant: key name optional
ConfigMapNodeConfigSource:
  irrelevant: kubeletConfigKey name namespace resourceVersion uid
ConfigMapProjection:
  irrelevant: items name optional
ConfigMapVolumeSource:
  irrelevant: defaultMode defaultUser items name optional
Container:
  read: env image lifecycle name ports resources restartPolicy restartPolicyRules securityContext volumeMounts
  irrelevant: args command envFrom imagePullPolicy livenessProbe readinessProbe resizePolicy
    startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices workingDir
ContainerExtendedResourceRequest:
  irrelevant: containerName requestName resourceName
ContainerImage:
  read: names sizeBytes
ContainerPort:
  read: containerPort hostIP hostPort protocol
  irrelevant: name
ContainerResizePolicy:
  irrelevant: resourceName restartPolicy
ContainerRestartRule:
  read: action
  irrelevant: exitCodes
ContainerRestartRuleOnExitCodes:
  irrelevant: operator values
ContainerState:
  read: terminated
  irrelevant: running waiting
ContainerStateRunning:
  irrelevant: startedAt
ContainerStateTerminated:
  read: exitCode
  irrelevant: containerID finishedAt message reason signal startedAt
ContainerStateWaiting:
  irrelevant: message reason
ContainerStatus:
  read: allocatedResources name resources state
  irrelevant: allocatedResourcesStatus containerID image imageID lastState ready restartCount started stopSignal
    user volumeMounts
ContainerUser:
  irrelevant: linux
DaemonEndpoint:
  irrelevant: Port
DownwardAPIProjection:
  irrelevant: items
DownwardAPIVolumeFile:
  irrelevant: fieldRef mode path resourceFieldRef user
DownwardAPIVolumeSource:
  irrelevant: defaultMode defaultUser items
EmptyDirVolumeSource:
  read: medium
  irrelevant: mode sizeLimit
EnvFromSource:
  irrelevant: configMapRef prefix secretRef
EnvVar:
  read: name
  irrelevant: value valueFrom
EnvVarSource:
  irrelevant: configMapKeyRef fieldRef fileKeyRef resourceFieldRef secretKeyRef
EphemeralContainer:
  read: volumeMounts
  irrelevant: args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe
    resizePolicy resources restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
    targetContainerName terminationMessagePath terminationMessagePolicy tty volumeDevices workingDir
EphemeralVolumeSource:
  irrelevant: volumeClaimTemplate
EvictionResponder:
  irrelevant: name priority
ExecAction:
  read: command
FCVolumeSource:
  irrelevant: fsType lun readOnly targetWWNs wwids
FileKeySelector:
  irrelevant: key optional path volumeName
FlexVolumeSource:
  irrelevant: driver fsType options readOnly secretRef
FlockerVolumeSource:
  irrelevant: datasetName datasetUUID
GCEPersistentDiskVolumeSource:
  read: pdName readOnly
  irrelevant: fsType partition
GRPCAction:
  irrelevant: mode port service
GitRepoVolumeSource:
  irrelevant: directory repository revision
GlusterfsVolumeSource:
  irrelevant: endpoints path readOnly
HTTPGetAction:
  irrelevant: host httpHeaders path port protocol scheme
HTTPHeader:
  irrelevant: name value
HostAlias:
  irrelevant: hostnames ip
HostIP:
  irrelevant: ip
HostPathVolumeSource:
  irrelevant: path type
ISCSIVolumeSource:
  read: iqn readOnly
  irrelevant: chapAuthDiscovery chapAuthSession fsType initiatorName iscsiInterface lun portals secretRef targetPortal
ImageVolumeSource:
  irrelevant: pullPolicy reference
ImageVolumeStatus:
  irrelevant: imageRef
KeyToPath:
  irrelevant: key mode path user
LabelSelector:
  read: matchExpressions matchLabels
LabelSelectorRequirement:
  read: key operator values
Lifecycle:
  read: postStart
  irrelevant: preStop stopSignal
LifecycleHandler:
  read: exec
  irrelevant: httpGet sleep tcpSocket
LinuxContainerUser:
  irrelevant: gid supplementalGroups uid
LocalObjectReference:
  irrelevant: name
ManagedFieldsEntry:
  irrelevant: apiVersion fieldsType fieldsV1 manager operation subresource time
NFSVolumeSource:
  irrelevant: path readOnly server
Node:
  read: metadata spec status
  irrelevant: apiVersion kind
NodeAddress:
  irrelevant: address type
NodeAffinity:
  read: preferredDuringSchedulingIgnoredDuringExecution requiredDuringSchedulingIgnoredDuringExecution
NodeAllocatableMappedResources:
  read: name quantity
NodeAllocatableOverheadResources:
  read: name perContainer perPod
NodeAllocatableResourceClaimStatus:
  read: containers mapping overhead
  irrelevant: resourceClaimName
NodeCondition:
  irrelevant: lastHeartbeatTime lastTransitionTime message reason status type
NodeConfigSource:
  irrelevant: configMap
NodeConfigStatus:
  irrelevant: active assigned error lastKnownGood
NodeDaemonEndpoints:
  irrelevant: kubeletEndpoint
NodeFeatures:
  irrelevant: supplementalGroupsPolicy
NodePodPreemptionPolicy:
  irrelevant: disableResizePreemption
NodeRuntimeHandler:
  irrelevant: features name
NodeRuntimeHandlerFeatures:
  irrelevant: recursiveReadOnlyMounts userNamespaces
NodeSelector:
  read: nodeSelectorTerms
NodeSelectorRequirement:
  read: key operator values
NodeSelectorTerm:
  read: matchExpressions matchFields
NodeSpec:
  read: taints unschedulable
  irrelevant: configSource externalID podCIDR podCIDRs podPreemptionPolicy providerID
NodeStatus:
  read: allocatable capacity declaredFeatures images
  irrelevant: addresses conditions config daemonEndpoints features nodeInfo phase runtimeHandlers volumesAttached
    volumesInUse
NodeSwapStatus:
  irrelevant: capacity
NodeSystemInfo:
  irrelevant: architecture bootID containerRuntimeVersion kernelVersion kubeProxyVersion kubeletVersion machineID
    operatingSystem osImage runningInUserNamespace swap systemUUID
ObjectFieldSelector:
  irrelevant: apiVersion fieldPath
ObjectMeta:
  read: annotations creationTimestamp deletionTimestamp generation labels name namespace ownerReferences
    resourceVersion uid
  irrelevant: deletionGracePeriodSeconds finalizers generateName managedFields selfLink
OwnerReference:
  read: controller kind name
  irrelevant: apiVersion blockOwnerDeletion uid
PersistentVolumeClaimSpec:
  irrelevant: accessModes dataSource dataSourceRef resources selector storageClassName volumeAttributesClassName
    volumeMode volumeName
PersistentVolumeClaimTemplate:
  irrelevant: metadata spec
PersistentVolumeClaimVolumeSource:
  read: claimName readOnly
PhotonPersistentDiskVolumeSource:
  irrelevant: fsType pdID
Pod:
  read: metadata spec status
  irrelevant: apiVersion kind
PodAffinity:
  read: preferredDuringSchedulingIgnoredDuringExecution requiredDuringSchedulingIgnoredDuringExecution
PodAffinityTerm:
  read: labelSelector matchLabelKeys mismatchLabelKeys namespaceSelector namespaces topologyKey
PodAntiAffinity:
  read: preferredDuringSchedulingIgnoredDuringExecution requiredDuringSchedulingIgnoredDuringExecution
PodCertificateProjection:
  irrelevant: certificateChainPath credentialBundlePath keyPath keyType maxExpirationSeconds signerName user
    userAnnotations
PodCondition:
  read: lastTransitionTime message reason status type
  irrelevant: lastProbeTime observedGeneration
PodDNSConfig:
  irrelevant: nameservers options searches
PodDNSConfigOption:
  irrelevant: name value
PodExtendedResourceClaimStatus:
  read: resourceClaimName
  irrelevant: requestMappings
PodIP:
  irrelevant: ip
PodOS:
  irrelevant: name
PodReadinessGate:
  irrelevant: conditionType
PodResourceClaim:
  read: name resourceClaimName
  irrelevant: resourceClaimTemplateName
PodResourceClaimStatus:
  read: name resourceClaimName
PodSchedulingGate:
  irrelevant: name
PodSchedulingGroup:
  read: podGroupName
PodSecurityContext:
  irrelevant: appArmorProfile fsGroup fsGroupChangePolicy runAsGroup runAsNonRoot runAsUser seLinuxChangePolicy
    seLinuxOptions seccompProfile supplementalGroups supplementalGroupsPolicy sysctls windowsOptions
PodSpec:
  read: activeDeadlineSeconds affinity containers ephemeralContainers hostNetwork hostUsers initContainers nodeName
    nodeSelector overhead preemptionPolicy priority priorityClassName resourceClaims resources runtimeClassName
    schedulerName schedulingGates schedulingGroup tolerations topologySpreadConstraints volumes
  irrelevant: automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
    evictionResponders hostAliases hostIPC hostPID hostname hostnameOverride imagePullSecrets os
    readinessGates restartPolicy securityContext serviceAccount serviceAccountName setHostnameAsFQDN
    shareProcessNamespace subdomain terminationGracePeriodSeconds
PodStatus:
  read: allocatedResources conditions containerStatuses initContainerStatuses nodeAllocatableResourceClaimStatuses
    extendedResourceClaimStatus nominatedNodeName phase reason resize resourceClaimStatuses resources startTime
  irrelevant: ephemeralContainerStatuses hostIP hostIPs message observedGeneration podIP
    podIPs qosClass volumeHealth
PodVolumeHealth:
  irrelevant: healthConditions lastTransitionTime name
PortworxVolumeSource:
  read: readOnly volumeID
  irrelevant: fsType
PreferredSchedulingTerm:
  read: preference weight
Probe:
  irrelevant: exec failureThreshold grpc httpGet initialDelaySeconds periodSeconds successThreshold tcpSocket
    terminationGracePeriodSeconds timeoutSeconds
ProjectedVolumeSource:
  irrelevant: defaultMode defaultUser sources
QuobyteVolumeSource:
  irrelevant: group readOnly registry tenant user volume
RBDVolumeSource:
  read: image monitors pool readOnly
  irrelevant: fsType keyring secretRef user
ResourceClaim:
  irrelevant: name request
ResourceFieldSelector:
  irrelevant: containerName divisor resource
ResourceHealth:
  irrelevant: health message resourceID
ResourceRequirements:
  read: limits requests
  irrelevant: claims
ResourceStatus:
  irrelevant: name resources
SELinuxOptions:
  irrelevant: level role type user
ScaleIOVolumeSource:
  irrelevant: fsType gateway protectionDomain readOnly secretRef sslEnabled storageMode storagePool system volumeName
SeccompProfile:
  irrelevant: localhostProfile type
SecretEnvSource:
  irrelevant: name optional
SecretKeySelector:
  irrelevant: key name optional
SecretProjection:
  irrelevant: items name optional
SecretVolumeSource:
  irrelevant: defaultMode defaultUser items optional secretName
SecurityContext:
  read: privileged
  irrelevant: allowPrivilegeEscalation appArmorProfile capabilities procMount readOnlyRootFilesystem
    runAsGroup runAsNonRoot runAsUser seLinuxOptions seccompProfile windowsOptions
ServiceAccountTokenProjection:
  irrelevant: audience expirationSeconds path user
SleepAction:
  irrelevant: seconds
StorageOSVolumeSource:
  irrelevant: fsType readOnly secretRef volumeName volumeNamespace
Sysctl:
  irrelevant: name value
TCPSocketAction:
  irrelevant: host port
Taint:
  read: effect key value
  irrelevant: timeAdded
Toleration:
  read: effect key operator value
  irrelevant: tolerationSeconds
TopologySpreadConstraint:
  read: labelSelector matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy topologyKey
    whenUnsatisfiable
TypedLocalObjectReference:
  irrelevant: apiGroup kind name
TypedObjectReference:
  irrelevant: apiGroup kind name namespace
Volume:
  read: awsElasticBlockStore azureDisk cinder emptyDir ephemeral gcePersistentDisk hostPath iscsi name
    persistentVolumeClaim portworxVolume rbd
  irrelevant: azureFile cephfs configMap csi downwardAPI fc flexVolume flocker gitRepo glusterfs
    image nfs photonPersistentDisk projected quobyte scaleIO secret storageos vsphereVolume
VolumeDevice:
  irrelevant: devicePath name
VolumeHealthCondition:
  irrelevant: message reason status
VolumeMount:
  read: bindMountOptions
  irrelevant: mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr
VolumeMountStatus:
  irrelevant: mountPath name readOnly recursiveReadOnly volumeStatus
VolumeProjection:
  irrelevant: clusterTrustBundle configMap downwardAPI podCertificate secret serviceAccountToken
VolumeResourceRequirements:
  irrelevant: limits requests
VolumeStatus:
  irrelevant: image
VsphereVirtualDiskVolumeSource:
  irrelevant: fsType storagePolicyID storagePolicyName volumePath
WeightedPodAffinityTerm:
  read: podAffinityTerm weight
WindowsSecurityContextOptions:
  irrelevant: gmsaCredentialSpec gmsaCredentialSpecName hostProcess runAsUserName
