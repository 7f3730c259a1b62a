"""Code that runs inside a training job. It travels with the job, so it imports no other part of greenflag."""

from .sharding import shard

__all__ = ["shard"]
