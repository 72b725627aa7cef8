"""Cross-validation splits, held-out scores, and the selection of alpha."""
