"""What a pod's containers are given: CDI specs, metadata files and variables."""
