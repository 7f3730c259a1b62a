"""Code that runs inside a training job. It travels with the job, so it imports no other part of greenflag."""
