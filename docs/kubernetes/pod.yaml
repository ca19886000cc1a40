# A pod with one vGPU of the profile "render". It gets /dev/vfio/vfio and the device's group, for a VMM to open.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: render
spec:
  spec:
    devices:
      requests:
        - name: vgpu
          exactly:
            deviceClassName: vgpu-render
            # Optional: only cards on NUMA node 0.
            selectors:
              - cel:
                  expression: device.attributes["vgpuctl"].numaNode == 0
---
apiVersion: v1
kind: Pod
metadata:
  name: render
spec:
  restartPolicy: Never
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: render
  containers:
    - name: main
      image: docker.io/library/busybox:1.37
      command: [sh, -c, "ls -l /dev/vfio && env | grep ^VGPU_ && sleep 3600"]
      resources:
        claims:
          - name: gpu
