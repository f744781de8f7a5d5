// Converts one or two packed arrays to OUT_TYPE. Blocks below `second_block` take the first.
#include "prelude.h"

struct Part {
    const T* from;
    OUT_TYPE* to;
    i64 count;
};

struct Args {
    Part parts[2];
    i64 second_block, first_block;
};

KERNEL(1) {
    const i64 block = args.first_block + block_index();
    const bool is_second = block >= args.second_block;
    const Part part = is_second ? args.parts[1] : args.parts[0];
    const i64 index = ((is_second ? block - args.second_block : block) * THREADS + thread_index()) * VECTOR;
    if (index + VECTOR <= part.count) store(part.to + index, convert<OUT_TYPE>(load<VECTOR>(part.from + index)));
    else for (i64 i = index; i < part.count; ++i) part.to[i] = convert<OUT_TYPE>(part.from[i]);
}
