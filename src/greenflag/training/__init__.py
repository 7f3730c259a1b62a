"""Code that runs inside a training job. It travels with the job, so it imports no other part of greenflag."""

from .batches import fast_batches
from .sharding import shard

__all__ = ["fast_batches", "shard"]
