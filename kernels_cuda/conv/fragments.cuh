// Weights that are packed in the order in which a warp's lanes take them (see fragments.py).
#pragma once
#include "common.cuh"

// The B fragments of two neighbouring m16n8k16 mmas.
struct FragmentsB {
    u32 fragments[2][2];

    __device__ __forceinline__ FragmentsB(const unsigned char* weights, int index) {
        const auto words = load_vector<4>(reinterpret_cast<const u32*>(weights) + (index * 32 + threadIdx.x % 32) * 4);
#pragma unroll
        for (int i = 0; i < 4; ++i) fragments[i / 2][i % 2] = words[i];
    }
};

// Four mma tiles give a lane 8 neighbouring outputs, of an upper row and of the one 8 below it.
template <int Tiles>
__device__ __forceinline__ Vector<float, 8> outputs_of(const float (&acc)[Tiles][4], int vector, int lower) {
    Vector<float, 8> values;
#pragma unroll
    for (int e = 0; e < 8; ++e) values[e] = acc[vector * 4 + e / 2][lower * 2 + e % 2];
    return values;
}
