metadata:
  labels: {third: c}
