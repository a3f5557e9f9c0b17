"""What every other part uses: the subject, the trial, tensors and tracebacks."""
