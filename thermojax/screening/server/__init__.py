"""The edge server, its event log and its client."""
