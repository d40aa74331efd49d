"""The OpenCL back end: it takes a module, and hands on an executable for one device.

`drivers` finds the devices, `device_memory` owns their buffers, and `queueing` builds and launches.
"""
