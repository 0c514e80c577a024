apiVersion: v2
name: warpwatch
description: A warpwatch daemon on each GPU node, and optionally their server
type: application
version: 0.2.0
kubeVersion: ">=1.27.0-0"
