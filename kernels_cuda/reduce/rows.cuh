// A row that a team reads once, keeps in registers for several passes, and writes through a writer (see rows.py).
#pragma once
#include "thread_group.cuh"
#include "indexer.cuh"

template <class Config> struct Rows {
    const typename Config::T* data;
    Walk<Config::rank> walk;
    i64 count, columns, step;
};

template <class Config> struct Row {
    using Writer = typename Config::Writer;
    using Members = Team<Config>;
    static constexpr int lanes = Writer::lanes, runs = Config::runs, stride = Members::members * lanes;
    // Operands that are fetched with the row cost no second trip to memory, but they do cost registers.
    static constexpr bool prefetches = runs <= 4 && Config::threads <= 512;
    using Run = Vector<float, lanes>;

    const Writer& writer;
    const i64 index = Members::in_grid();
    const int start = Members::member() * lanes;
    const typename Config::T* data;
    i64 columns, stored_columns, step;
    Run held[runs];
    typename Writer::Operands operands[prefetches ? runs : 1];

    // A team past the last row gets an empty one, since it still has to take part in shuffles and barriers.
    __device__ __forceinline__ Row(const Rows<Config>& rows, const Writer& writer) : writer(writer) {
        data = rows.data + rows.walk.offsets(index)[0];
        columns = index < rows.count ? rows.columns : 0;
        stored_columns = index < rows.count ? writer.stored_columns() : 0;
        step = Config::contiguous ? 1 : rows.step;
        Vector<typename Config::T, lanes> raw[runs] = {};
#pragma unroll
        for (int run = 0; run < runs; ++run) {
            if (const int column = start + run * stride; column < columns) {
                raw[run] = load_vector<lanes>(data + column * step);
                if constexpr (prefetches) operands[run] = writer.load(index, column);
            }
        }
#pragma unroll
        for (int run = 0; run < runs; ++run) held[run] = convert_vector<float>(raw[run]);
    }

    // Combines `term(x)` over the row.
    template <class Term, class Combine>
    __device__ __forceinline__ float reduce(float total, Term term, Combine combine) const {
        const auto include = [&](const Run& values) {
            float part = term(values[0]);
#pragma unroll
            for (int lane = 1; lane < lanes; ++lane) part = combine(part, term(values[lane]));
            total = combine(total, part);
        };
#pragma unroll
        for (int run = 0; run < runs; ++run) {
            if (start + run * stride < columns) include(held[run]);
        }
        if constexpr (Config::overflows) {
#pragma unroll 4
            for (i64 column = start + runs * stride; column < columns; column += stride) include(read_again(column));
        }
        return Members::reduce(total, combine);
    }

    template <class Result> __device__ __forceinline__ void write(Result result) const {
        const auto store = [&](i64 column, const typename Writer::Operands& in, Run values) {
#pragma unroll
            for (int lane = 0; lane < lanes; ++lane) values[lane] = result(values[lane]);
            writer.store(index, column, in, values);
        };
#pragma unroll
        for (int run = 0; run < runs; ++run) {
            if (const int column = start + run * stride; column < columns) {
                store(column, prefetches ? operands[prefetches ? run : 0] : writer.load(index, column), held[run]);
            }
        }
        if constexpr (Config::overflows) {
            for (i64 column = start + runs * stride; column < columns; column += stride) {
                store(column, writer.load(index, column), read_again(column));
            }
        }
        if constexpr (Config::padded) {
            for (i64 column = columns + start; column < stored_columns; column += stride) {
                writer.store(index, column, writer.load(index, column), Run{});
            }
        }
    }

    // For the part of a long row that the registers cannot hold.
    __device__ __forceinline__ Run read_again(i64 column) const {
        return convert_vector<float>(load_vector<lanes>(data + column * step));
    }
};
