"""Device arrays of other libraries, for the real CuPy and the stand-in alike.

Each wraps a CuPy array that is being written on `stream`, and shows it through one protocol only.
"""


class InterfaceProducer:
    def __init__(self, array, stream):
        self._array, self._stream = array, stream

    @property
    def __cuda_array_interface__(self):
        with self._stream:
            return self._array.__cuda_array_interface__


class DLPackProducer:
    def __init__(self, array, stream):
        self._array, self._stream = array, stream

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self._stream:
            return self._array.__dlpack__(**options)
