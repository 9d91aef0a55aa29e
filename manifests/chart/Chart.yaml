apiVersion: v2
name: berth
description: A second scheduler for Kubernetes clusters that share GPUs and NPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.20.0-0"
keywords: [scheduler, gpu, npu, hami]
