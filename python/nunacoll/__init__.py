"""Low-latency collectives for LLM inference, on torch tensors and NumPy arrays."""

from nunacoll._communicator import Communicator
from nunacoll._library import Error, get_unique_id, library_path, version

__version__ = version()
__all__ = ["Communicator", "Error", "__version__", "get_unique_id", "library_path"]
