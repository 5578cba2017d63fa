"""The values that every other package shares: dtypes, devices, facts, strided views and pieces."""
