apiVersion: v2
name: catalog-sync
description: Keeps Kubernetes Services and the Consul catalog in step, both ways
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [consul, service-discovery]
annotations:
  artifacthub.io/license: Apache-2.0
