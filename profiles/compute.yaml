# One file may hold several profiles.
name: inference
# In place of a type: the smallest one with at least this much memory.
memory: 6GiB
series: C # NVIDIA's compute types
count: 1
limit: 4 # the pool and what `vgpuctl create inference` adds, together
placement:
  models: [T4]
---
name: training
type: [P40-24C, V100-16C, A40-48C]
count: 1
placement:
  policy: exclusive # a card to itself
