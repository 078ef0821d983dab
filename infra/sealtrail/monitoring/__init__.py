"""How a deployment is doing: metrics, health and readiness of a process, and how far each reader is."""

from sealtrail.monitoring.metrics import Metric
from sealtrail.monitoring.monitor import Heartbeat, Monitor

__all__ = ["Heartbeat", "Metric", "Monitor"]
