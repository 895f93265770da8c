"""What makes a formation durable: the run context, approvals, limits and retries."""
