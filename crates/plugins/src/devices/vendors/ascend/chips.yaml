# The Ascend chips that Berth knows without configuration, in the format of HAMi's device-config.yaml.
# The figures are those of HAMi's 2.10 chart. A user's chip of the same commonWord replaces one of these.
- commonWord: Ascend310P
  memoryAllocatable: 21527
  memoryCapacity: 24576
  templates: [{name: vir01, memory: 3072}, {name: vir02, memory: 6144}, {name: vir04, memory: 12288}]
- commonWord: Ascend910A
  memoryAllocatable: 32768
  templates:
    - {name: vir02, memory: 2184}
    - {name: vir04, memory: 4369}
    - {name: vir08, memory: 8738}
    - {name: vir16, memory: 17476}
- commonWord: Ascend910B2
  memoryAllocatable: 65536
  templates:
    - {name: vir03_1c_8g, memory: 8192}
    - {name: vir06_1c_16g, memory: 16384}
    - {name: vir12_3c_32g, memory: 32768}
- commonWord: Ascend910B3
  memoryAllocatable: 65536
  templates: &quarter-and-half [{name: vir05_1c_16g, memory: 16384}, {name: vir10_3c_32g, memory: 32768}]
# The 910B3's name before HAMi 2.7.
- commonWord: Ascend910B
  memoryAllocatable: 65536
  templates: *quarter-and-half
- commonWord: Ascend910B4
  memoryAllocatable: 32768
  templates: [{name: vir05_1c_8g, memory: 8192}, {name: vir10_3c_16g, memory: 16384}]
- commonWord: Ascend910B4-1
  memoryAllocatable: 65536
  templates: *quarter-and-half
- commonWord: Ascend910C
  memoryAllocatable: 65536
  templates: *quarter-and-half
  superPod: true
  # Berth's own key: two chips share a module. A user's entry inherits it, since HAMi has it in code.
  paired: true
