"""Speed and memory, as ratios to a yardstick measured in the same run. All data here is synthetic."""
