version: 1
name: desktop
type: [T4-2Q, nvidia-591]
count: 2
limit: 8
placement: { policy: pack, gpus: ["0000:3b:00.0"], models: [T4], numa: 0 }
attributes:
  - nvidia/vgpu_params: a=1
  - nvidia/vgpu_params: frame_rate_limiter=0
---
name: render
memory: 8GiB
series: Q
placement: { policy: spread, models: A10, together: numa }
---
name: ada
type: L40S-4Q
count: 1
---
name: whole
type: passthrough
placement: { policy: exclusive }
