"""The backend for torch.compile. docs/architecture.md describes its parts."""
