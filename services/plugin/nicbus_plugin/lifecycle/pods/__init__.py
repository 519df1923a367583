"""Which pods need which claims, and when to wake a pod. NRI names no claim, and prepare no pod."""
