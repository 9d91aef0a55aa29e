# HAMi's device configuration, in the part that Berth reads. Berth follows HAMi's own ConfigMap by default; for a file
# such as this, give the plugin HAMi the argument deviceConfigFile.
nvidia:
  resourceCountName: nvidia.com/gpu
  resourceMemoryName: nvidia.com/gpumem
  resourceCoreName: nvidia.com/gpucores
  # What a pod gets if it names no memory. Zero is the whole card. Unless it names cores, it gets all of those.
  defaultMemory: 4000
  defaultCores: 0
vnpus:
  # An entry adds a chip, or replaces the built-in one of that name.
  - commonWord: Ascend310P
    resourceName: huawei.com/Ascend310P
    resourceMemoryName: huawei.com/Ascend310P-memory
    memoryAllocatable: 21527
    memoryCapacity: 24576
    aiCore: 8
    templates:
      - {name: vir01, memory: 3072, aiCore: 1}
      - {name: vir02, memory: 6144, aiCore: 2}
