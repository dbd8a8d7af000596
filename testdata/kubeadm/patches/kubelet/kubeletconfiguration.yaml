maxPods: 42
evictionHard: {memory.available: 50Mi}
