"""exact_ops.reproducible(). docs/architecture.md says how it reaches a model's ops."""
