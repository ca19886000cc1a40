name: desktop
type: T4-2Q
count: 2
vms: [desk-*]
perVm: 1
placement: { gpus: ["0000:3b:00.0"] }
---
name: render
memory: 8GiB
reserve: 1
teams: [vision]
placement: { models: A10 }
---
name: ada
type: L40S-4Q
count: 1
---
name: whole
type: passthrough
