"""What is installed where a job will run."""
