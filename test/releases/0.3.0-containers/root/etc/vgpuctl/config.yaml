hamiLibrary: /usr/local/vgpu/libvgpu.so
gpus:
  - match: NVIDIA
    containers: true
  - match: H100
    mig: true
