- kind: Node
  metadata: {name: gpu}
  status: {allocatable: {pods: "110"}}
- kind: ResourceSlice
  metadata: {name: gpu}
  spec:
    driver: a.io
    nodeName: gpu
    pool: {name: gpu, generation: 1, resourceSliceCount: 1}
    devices:
      - name: gpu-0
        attributes: {type: {string: gpu}, index: {int: 3}, version: {version: 580.9.4-rc.1+b7}}
        capacity: {memory: {value: 80Gi}}
- kind: DeviceClass
  metadata: {name: gpu}
  spec: {selectors: [{cel: {expression: "device.driver == 'a.io' && device.attributes['a.io'].type.matches('^g.u$')"}}]}
- kind: ResourceClaim
  metadata: {namespace: default, name: one}
  spec:
    devices:
      constraints: [{matchAttribute: a.io/type}]
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu
            allocationMode: ExactCount
            selectors:
              - cel: {expression: "device.capacity['a.io'].memory.sub(1).compareTo(quantity('40Gi')) >= 0"}
              - cel: {expression: "cel.bind(a, device.attributes['a.io'], a.version.isLessThan(semver('581.0.0')) && a.index in [1, 3])"}
              - cel: {expression: "device.attributes.all(domain, names, size(names) > 0) && [2, 1].map(n, n * 2).sum() > 1"}
              - cel: {expression: "device.attributes['a.io'].?profile.orValue('a-b').split('-')[0].lowerAscii().find('[a-z]+') != ''"}
- kind: Pod
  metadata: {name: user}
  spec:
    resourceClaims: [{name: gpu, resourceClaimName: one}]
    containers: [{name: a}]
