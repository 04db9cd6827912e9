"""Scans across the ranks of torch.distributed. Importing any module here imports PyTorch."""
