name: notebook
for: containers
memory: 4GiB
compute: 25%
isolation: [hami, mps]
env: { SLICE_GIB: "{memoryGiB}" }
count: 2
---
name: training
for: containers
memory: 10GiB
count: 1
