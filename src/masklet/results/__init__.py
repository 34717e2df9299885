"""A result's folder, the editor that corrects it, and the items to review."""
