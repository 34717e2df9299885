"""The PyTorch modules. A CPU run imports them only in the process that exports a graph."""
