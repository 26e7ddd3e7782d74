"""Training, sweeps and evaluation."""
