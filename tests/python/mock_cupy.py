"""The part of CuPy that softlight uses, over NumPy, with a log of what each device was asked."""

from types import SimpleNamespace

import numpy as np

log = []
current = [0]


class Device:
    def __init__(self, index):
        self.id = index

    def __enter__(self):
        current.append(self.id)

    def __exit__(self, *_error):
        current.pop()


class ndarray:
    def __init__(self, host):
        self.host, self.device = host, Device(current[-1])
        self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype
        self.data = SimpleNamespace(ptr=host.ctypes.data, device_id=current[-1])

    def transpose(self, axes):
        with self.device:
            return ndarray(self.host.transpose(axes))

    def astype(self, dtype, copy=True):
        return ndarray(self.host.astype(dtype, copy=copy))


def empty(shape, dtype):
    return ndarray(np.empty(shape, dtype))


def asarray(host):
    return ndarray(np.asarray(host))


def broadcast_to(array, shape):
    return ndarray(np.broadcast_to(array.host, shape))


def _get_current_stream():
    log.append(("stream", current[-1]))
    return SimpleNamespace(ptr=64)


def _alloc(size):
    log.append(("alloc", current[-1]))
    return empty(size, np.uint8).data


cuda = SimpleNamespace(get_current_stream=_get_current_stream, alloc=_alloc)
