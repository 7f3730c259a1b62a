"""What runs on the cluster. It travels with each job, and imports nothing else of greenflag."""
