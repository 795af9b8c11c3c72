"""PyTorch scripts that cases run as psd's workers."""
