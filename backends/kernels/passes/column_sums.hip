// Adds up each column of a matrix, in a fixed order. With an image's pixels as the rows, that is the bias's gradient.
//
// Threads  ROW_LANES x COLUMN_LANES, with neighbours along the memory. Chunks take rows in turn.
// Writes   sums[chunk][column], of OUT_TYPE, after rounding to ROUNDED_TYPE.
#include "matrix.h"

struct Args {
    Matrix source;
    void* sums;
    int rows, columns, chunks;
    Divisor column_blocks;
    i64 first_block;
};

using Source = Form<SOURCE_FORM>;
constexpr int VECTOR = Source::VECTOR, MY_COLUMNS = Source::ALONG_COLUMNS ? VECTOR : 1, MY_ROWS = VECTOR / MY_COLUMNS;
constexpr int COLUMN_LANES = THREADS / ROW_LANES, BLOCK_COLUMNS = COLUMN_LANES * MY_COLUMNS, AT_ONCE = 8;

KERNEL(1) {
    SHARED Sum cells[ROW_LANES][BLOCK_COLUMNS];
    int chunk = int(args.first_block) + block_index();
    const int first_column = take_digit(chunk, args.column_blocks) * BLOCK_COLUMNS;
    const int lane = thread_index() / COLUMN_LANES, my_column = thread_index() % COLUMN_LANES * MY_COLUMNS;
    const bool exists = first_column + my_column < args.columns;
    const T* data = base<const T>(args.source, 0) + column_site<Source>(args.source, first_column + my_column).offset;

    Vector<Sum, VECTOR> sums = {};
    const int step = args.chunks * ROW_LANES * MY_ROWS;
    NO_UNROLL for (int row = (chunk * ROW_LANES + lane) * MY_ROWS; row < args.rows; row += AT_ONCE * step) {
        Packed<T, VECTOR> bits[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; ++i)
            bits[i] = bits_or_zero<VECTOR>(data + row_site<Source>(args.source, row + i * step).offset, exists & (row + i * step < args.rows));
        UNROLL for (int e = 0; e < VECTOR; ++e) {
            Sum round = 0;
            UNROLL for (int i = 0; i < AT_ONCE; ++i) round += convert<Sum>(bit_cast<Vector<T, VECTOR>>(bits[i]).at[e]);
            sums.at[e % MY_COLUMNS] += round;
        }
    }

    UNROLL for (int e = 0; e < MY_COLUMNS; ++e) cells[lane][my_column + e] = sums.at[e];
    UNROLL for (int half = ROW_LANES / 2; half > 0; half /= 2) {
        barrier();
        if (lane < half) UNROLL for (int e = 0; e < MY_COLUMNS; ++e) cells[lane][my_column + e] += cells[lane + half][my_column + e];
    }
    if (lane > 0 || !exists) return;
    OUT_TYPE* to = static_cast<OUT_TYPE*>(args.sums) + i64(chunk) * args.columns + first_column + my_column;
    UNROLL for (int e = 0; e < MY_COLUMNS; ++e) to[e] = convert<OUT_TYPE>(convert<ROUNDED_TYPE>(cells[0][my_column + e]));
}
