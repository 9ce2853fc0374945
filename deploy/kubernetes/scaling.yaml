apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: enginewatch
  labels: {app.kubernetes.io/name: enginewatch}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: enginewatch}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  # Each scaling event causes a rebalance, and worker start-up causes a CPU spike.
  behavior:
    scaleUp: {stabilizationWindowSeconds: 180}
    scaleDown: {stabilizationWindowSeconds: 900}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: enginewatch
  labels: {app.kubernetes.io/name: enginewatch}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: enginewatch}
