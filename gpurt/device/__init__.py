"""The one seam to CUDA: memory, streams, compiling, launching and graphs. Importing it touches no GPU."""

# ruff: noqa: F401 - the layers above import these from here.
from gpurt.device.arrays import is_device_array
from gpurt.device.device import BoundLaunch, Device, open_device
from gpurt.device.handles import Event, Kernel, Memory, PinnedMemory
from gpurt.device.source import KernelSource
