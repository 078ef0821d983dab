"""How a deployment is doing: metrics, health and readiness of a process, and how far each reader is."""
