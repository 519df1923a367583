"""What configs mean for a network: its pools, its reserved subnets and its routing."""
