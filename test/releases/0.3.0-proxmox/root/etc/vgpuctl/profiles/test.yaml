name: desktop
type: T4-2Q
count: 2
---
name: ada
type: L40S-4Q
---
name: whole
type: passthrough
