"""What an op is, and how a call reaches its native operator."""
