"""The loops that drive an agent: compiled whole, on the host, or from a dataset."""
