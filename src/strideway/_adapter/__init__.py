"""The interface of an adapter, and the parts that adapters are built from."""
