"""The placeholder job, for the metrics."""

from .executor import NO_JOB as NO_JOB
