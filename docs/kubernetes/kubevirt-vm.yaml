# A KubeVirt VM with one vGPU of the profile "desktop". KubeVirt needs its feature gate GPUsWithDRA.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: desktop
spec:
  spec:
    devices:
      requests:
        # KubeVirt takes one device a request. For two, write two requests.
        - name: vgpu
          exactly:
            deviceClassName: vgpu-desktop
---
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: desk-07
spec:
  runStrategy: Always
  template:
    spec:
      resourceClaims:
        - name: gpu
          resourceClaimTemplateName: desktop
      domain:
        memory:
          guest: 4Gi
        devices:
          gpus:
            - name: gpu
              claimName: gpu
              requestName: vgpu
          disks:
            - name: system
      volumes:
        - name: system
          containerDisk:
            image: quay.io/containerdisks/fedora:latest
