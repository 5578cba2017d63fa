"""Memory that every framework can share. Nothing else in the package depends on this."""
