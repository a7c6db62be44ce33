apiVersion: v2
name: antiphon
description: Self-hosted speech-to-text and chat, with a search that learns your jargon
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0" # for the label that numbers a StatefulSet's pods
