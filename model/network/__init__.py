"""The paper's network, its scan, losses and spans, in PyTorch alone."""
