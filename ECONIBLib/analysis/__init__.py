"""The domain types and the steps that compute them, without file access."""
