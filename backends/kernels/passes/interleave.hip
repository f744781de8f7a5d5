// Weaves the phases of a strided data gradient together: value (y, x) of an image is value (y / LINE_PHASES, x / PHASES)
// of the plane (y % LINE_PHASES, x % PHASES).
//
// Reads    planes[line phase][phase][image][lines][pitch]. LIVE_LINE_PHASES and LIVE_PHASES have a bit for each phase;
//          the others' planes are all zero, and are not read.
// Threads  One for VECTOR values of the result, whose lines are packed.
#include "epilogue.h"

struct Args {
    const Out* planes;
    Out* result;
    Epilogue epilogue;
    Divisor line_vectors, height;
    int vectors, lines, pitch;
    i64 plane, first_block;
};

KERNEL(1) {
    Vector<Out, VECTOR> values[AT_ONCE];
    const auto vector = [&](int i) { return (int(args.first_block + block_index()) * AT_ONCE + i) * THREADS + thread_index(); };
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
        int line = vector(i);
        const u32 first = take_digit(line, args.line_vectors) * VECTOR;
        bool is_live = vector(i) < args.vectors;
        const Out* planes = args.planes;
        if constexpr (LINE_PHASES > 1) {
            const u32 y = take_digit(line, args.height);
            line = line * args.lines + y / LINE_PHASES;
            planes += y % LINE_PHASES * PHASES * args.plane;
            is_live &= LIVE_LINE_PHASES >> y % LINE_PHASES & 1;
        }
        UNROLL for (int e = 0; e < VECTOR; ++e) {
            const u32 phase = (first + e) % PHASES;
            const Out* from = planes + phase * args.plane + i64(line) * args.pitch + (first + e) / PHASES;
            values[i].at[e] = load_or_zero<1>(from, is_live & (LIVE_PHASES >> phase & 1)).at[0];
        }
    }
    UNROLL for (int i = 0; i < AT_ONCE; ++i)
        if (vector(i) < args.vectors) store_result(args.epilogue, args.result + i64(vector(i)) * VECTOR, values[i]);
}
