"""Looks at a whole cluster through its API server alone, from any machine."""
