apiVersion: v2
name: lbaddr
description: Gives Kubernetes Services Google Cloud internal load balancers that keep their IPs
type: application
version: 0.2.0
appVersion: 0.2.0
