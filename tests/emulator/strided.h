// The one piece of computing that the CuPy stand-in needs: a strided copy that converts by value.
#pragma once
#include <cstdint>
#include <vector>

namespace emulator {

// Calls `visit` with a value of the type that has this NumPy character code.
template <class Visit> void with_type(char code, Visit visit) {
    switch (code) {
        case '?': return visit(bool());
        case 'b': return visit(int8_t());
        case 'B': return visit(uint8_t());
        case 'h': return visit(int16_t());
        case 'H': return visit(uint16_t());
        case 'i': return visit(int32_t());
        case 'I': return visit(uint32_t());
        case 'l': case 'q': return visit(int64_t());
        case 'L': case 'Q': return visit(uint64_t());
        case 'e': return visit(_Float16());
        case 'f': return visit(float());
        case 'd': return visit(double());
    }
}

struct StridedCopy {
    struct Axis {
        int64_t size, to_stride, from_stride;
    };
    std::vector<Axis> axes;
    char to_type, from_type;

    void run(char* to, const char* from, size_t axis = 0) const {
        if (axis < axes.size()) {
            const auto [size, to_stride, from_stride] = axes[axis];
            for (int64_t i = 0; i < size; ++i) run(to + i * to_stride, from + i * from_stride, axis + 1);
            return;
        }
        long double value = 0;  // Holds every value of every type exactly.
        with_type(from_type, [&]<class T>(T) { value = *reinterpret_cast<const T*>(from); });
        with_type(to_type, [&]<class T>(T) { *reinterpret_cast<T*>(to) = static_cast<T>(value); });
    }
};

}  // namespace emulator
