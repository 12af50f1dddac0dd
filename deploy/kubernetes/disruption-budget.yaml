apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: streamd}
