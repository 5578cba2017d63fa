"""Answers questions about conversions: `explain`, `watch` and `may_share_memory`."""
