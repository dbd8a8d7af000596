metadata:
  labels: {first: a, second: a, third: a}
---
metadata:
  labels: {second: b, third: b}
