# Makes one model the active one, and keeps it loaded through two idle hours.
apiVersion: gpuberth.dev/v1alpha1
kind: GpuTask
metadata:
  name: switch-to-coder
spec:
  action: Switch
  model: coder
  keepAlive: 2h
