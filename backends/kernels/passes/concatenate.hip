// Sets packed matrices side by side. Only bytes matter: rows and positions count vectors of 16.
#include "prelude.h"

struct Part {
    const T* data;
    int start, width;  // in a row of the result
};

struct Args {
    Part parts[8];
    T* out;
    Divisor width;
    int count, vectors;
    i64 first_block;
};

constexpr int VECTOR = 16 / sizeof(T);

KERNEL(1) {
    const int first = (int(args.first_block) + block_index()) * VECTORS_PER_THREAD * THREADS + thread_index();
    Vector<T, VECTOR> values[VECTORS_PER_THREAD];
    UNROLL for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
        int row = first + i * THREADS;
        const int column = take_digit(row, args.width);
        Part part = args.parts[0];
        UNROLL for (int other = 1; other < sizeof(args.parts) / sizeof(Part); ++other)
            if (other < args.count && column >= args.parts[other].start) part = args.parts[other];
        values[i] = load_or_zero<VECTOR>(part.data + i64(row * part.width + column - part.start) * VECTOR, first + i * THREADS < args.vectors);
    }
    UNROLL for (int i = 0; i < VECTORS_PER_THREAD; ++i)
        if (first + i * THREADS < args.vectors) store(args.out + i64(first + i * THREADS) * VECTOR, values[i]);
}
