"""The OpenCL back end: it takes a module, and hands on an executable for one device.

`drivers` finds the devices, `device_memory` owns their buffers, and `queueing` builds and launches.
`nan_search` tells whether results that stay on a device need a second look.
"""
