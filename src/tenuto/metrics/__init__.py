"""Counting, and sending the counts to Prometheus and statsd. It knows nothing of workflows."""
