import numpy as np

from tests.cases.table import case


@case({"n": 2, "t": 1}, {"n": 1, "t": 60}, {"n": 3, "t": 67}, {"n": 0, "t": 8}, {"n": 1, "t": 1024}, launches=1)
def inverse_of_any_length(g):
    return g.DFT(g.input("t", "n", 2), None, np.int64(0), inverse=1)


@case({"t": 5}, {"t": 40}, launches=1)
def half_a_spectrum_padded_or_cut(g):
    return g.DFT(g.input(3, "t", 1), np.int64(21), onesided=1)


@case({"t": 2}, {"t": 9}, {"t": 68}, launches=1, is_in_onnx_runtime=False)
def real_signal_from_half_a_spectrum(g):
    return g.DFT(g.input(2, "t", 2), inverse=1, onesided=1)


@case({"n": 2, "t": 400}, {"n": 1, "t": 1333}, launches=1)
def windowed_frames(g):
    return g.STFT(g.input("n", "t", 1), np.int64(160), np.hanning(400).astype(np.float32))
