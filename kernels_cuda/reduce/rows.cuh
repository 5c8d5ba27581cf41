// A row that a thread group reads once, keeps in registers for several passes, and stores through an epilogue.
#pragma once
#include "thread_group.cuh"
#include "epilogue.cuh"

// A prologue gives the elements. The plainest one only loads them.
template <class Config> struct Rows {
    typename Config::Prologue prologue;
    i64 count, columns;
};

template <class Config> struct Row {
    using Epilogue = typename Config::Epilogue;
    using Group = ThreadGroup<Config>;
    static constexpr int vec_size = Epilogue::vec_size, per_thread = Config::per_thread;
    static constexpr int stride = Group::group_size * vec_size;
    // Operands that are fetched with the row cost no second trip to memory, but they do cost registers.
    static constexpr bool prefetches = per_thread <= 4 && Config::threads <= 512;
    using Values = Vector<float, vec_size>;

    const typename Config::Prologue& prologue;
    const Epilogue& epilogue;
    const i64 index = Group::in_grid();
    const int start = Group::thread_rank() * vec_size;
    i64 columns, stored_columns;
    Values cached[per_thread];
    typename Epilogue::Operands operands[prefetches ? per_thread : 1];

    // A group past the last row gets an empty one, since it still has to take part in shuffles and barriers.
    __device__ __forceinline__ Row(const Rows<Config>& rows, const Epilogue& epilogue)
        : prologue(rows.prologue), epilogue(epilogue) {
        columns = index < rows.count ? rows.columns : 0;
        stored_columns = index < rows.count ? epilogue.stored_columns() : 0;
        typename Config::Prologue::Operands raw[per_thread] = {};
#pragma unroll
        for (int i = 0; i < per_thread; ++i) {
            if (const int column = start + i * stride; column < columns) {
                raw[i] = prologue.load(index, column);
                if constexpr (prefetches) operands[i] = epilogue.load(index, column);
            }
        }
#pragma unroll
        for (int i = 0; i < per_thread; ++i) cached[i] = convert_vector<float>(prologue.apply(start + i * stride, raw[i]));
    }

    // Combines `term(x)` over the row.
    template <class Term, class Combine>
    __device__ __forceinline__ float reduce(float total, Term term, Combine combine) const {
        const auto include = [&](const Values& values) {
            float part = term(values[0]);
#pragma unroll
            for (int e = 1; e < vec_size; ++e) part = combine(part, term(values[e]));
            total = combine(total, part);
        };
#pragma unroll
        for (int i = 0; i < per_thread; ++i) {
            if (start + i * stride < columns) include(cached[i]);
        }
        if constexpr (Config::overflows) {
#pragma unroll 4
            for (i64 column = start + per_thread * stride; column < columns; column += stride)
                include(read_again(column));
        }
        return Group::reduce(total, combine);
    }

    template <class Result> __device__ __forceinline__ void write(Result result) const {
        const auto store = [&](i64 column, const typename Epilogue::Operands& in, Values values) {
#pragma unroll
            for (int e = 0; e < vec_size; ++e) values[e] = result(values[e]);
            epilogue.store(index, column, in, values);
        };
#pragma unroll
        for (int i = 0; i < per_thread; ++i) {
            if (const int column = start + i * stride; column < columns) {
                store(column, prefetches ? operands[prefetches ? i : 0] : epilogue.load(index, column), cached[i]);
            }
        }
        if constexpr (Config::overflows) {
            for (i64 column = start + per_thread * stride; column < columns; column += stride) {
                store(column, epilogue.load(index, column), read_again(column));
            }
        }
        if constexpr (Config::padded) {
            for (i64 column = columns + start; column < stored_columns; column += stride) {
                epilogue.store(index, column, epilogue.load(index, column), Values{});
            }
        }
    }

    // For the part of a long row that the registers cannot hold.
    __device__ __forceinline__ Values read_again(i64 column) const {
        return convert_vector<float>(prologue.apply(column, prologue.load(index, column)));
    }
};
