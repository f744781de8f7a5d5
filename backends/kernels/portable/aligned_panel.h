// The aligned main loop's panels, which carry a 16-bit operand from memory through registers to LDS with almost no
// vector arithmetic. An element's address is its row's offset, which a lane works out once, plus its column's, which is
// the same for the whole wave.
//
// A matrix's first column digit is its channels, and each value of the other digits is a tap. Whether a row meets
// padding depends only on the tap, so a lane keeps one bit for each. Lane t also keeps the offset of tap t for its wave.
//
// Assumes  the channels are a multiple of DEPTH and move no position; there are at most 32 taps; only A has bounds;
//          only taps have negative strides; and the matrix spans less than 2^31 bytes.
#include "block.h"
#include "pairs.h"
#include "pipelining.h"

constexpr int CELL = 8, CELLS = DEPTH / CELL;  // the elements in 16 bytes, and such cells in a row of a step

// Where element (row, k) of a panel lies in LDS. Rows are not padded. Instead, the eight cells that span the banks are
// in another order on each such line, so that lanes which the hardware serves together never share a bank.
DEVICE int swizzled(int row, int k) {
    const u32 cell = u32(row) * CELLS + u32(k) / CELL, line = cell / 8;
    return (cell ^ (line ^ (u32(row) >> 3 & 1)) % 8) * CELL + u32(k) % CELL;
}

// One value of an element's window, and its weight in what the panel holds.
struct Term {
    int across, down;
    float weight;

    DEVICE Site site_in(const Matrix& matrix) const { return along(matrix.window[0], across) + along(matrix.window[1], down); }
};

// Where a step lies, for the whole wave.
struct Step {
    u32 offset;  // in bytes
    int tap;
    bool live;
};

// ROWS x DEPTH elements of an operand, each the weighted sum of TERMS values; a single term is taken as it is.
//
// A thread moves COUNT pieces. Where memory runs along the depth, a piece is a cell, or half of one if there are more
// threads than cells. Where it runs along the rows, a piece is the cells of two rows, which arrive as eight pairs and
// are sorted in registers.
template <class F, int ROWS, int TERMS = 1>
struct AlignedPanel {
    static constexpr bool ALONG_DEPTH = F::ALONG_COLUMNS, HAS_TAPS = F::COLUMN_DIGITS > 1;
    static constexpr int SIZE = ROWS * DEPTH;
    static constexpr int PIECE_ROWS = ALONG_DEPTH ? 1 : 2, PIECE_DEPTH = SIZE < THREADS * CELL ? CELL / 2 : CELL;
    static constexpr int COUNT = SIZE / (PIECE_ROWS * PIECE_DEPTH * THREADS), IN_A_ROW = DEPTH / PIECE_DEPTH;
    static_assert(COUNT * PIECE_ROWS * PIECE_DEPTH * THREADS == SIZE && (ALONG_DEPTH || (TERMS == 1 && PIECE_DEPTH == CELL)));
    using Strip = Packed<T, PIECE_DEPTH>;  // one row of a piece

    struct Piece {  // as it arrives; only one of these is used
        Strip terms[TERMS];
        u32 pairs[CELL];
    };

    Digit channels;  // a copy, or the loop would read it from memory
    const T* data;
    u32 tap_offset, term_offsets[TERMS];  // in bytes, as are the pieces'
    float weights[TERMS];
    u32 offsets[COUNT];
    u32 dead_taps[COUNT][TERMS] = {};  // from the top bit down

    // Neighbouring threads are neighbours in memory.
    static DEVICE int row_of_piece(int i) {
        const u32 thread = thread_index();
        return ALONG_DEPTH ? thread / IN_A_ROW + i * (THREADS / IN_A_ROW) : thread % (ROWS / 2) * 2;
    }

    static DEVICE int depth_of_piece(int i) {
        const u32 thread = thread_index();
        return PIECE_DEPTH * (ALONG_DEPTH ? thread % IN_A_ROW : thread / (ROWS / 2) + i * (THREADS / (ROWS / 2)));
    }

    // Rows past the end repeat the last ones; their sums are never stored.
    static DEVICE Site site_of_piece(const Matrix& matrix, int i, int first_row, int rows) {
        return row_site<F>(matrix, lesser(first_row + row_of_piece(i), (rows - 1) / PIECE_ROWS * PIECE_ROWS));
    }

    static DEVICE int tap_at(const Digit& channels, int depth) { return HAS_TAPS ? depth / channels.size : 0; }

    static DEVICE Site site_of_tap(const Matrix& matrix, int tap) {
        if constexpr (HAS_TAPS) return locate<F::COLUMN_DIGITS - 1>(matrix.columns + 1, tap);
        else return {};
    }

    // Before a pass, call this and then `locate_pieces`. Together they would need more scalar registers than AMD has.
    DEVICE void find_padding(const Matrix& matrix, int first_row, int rows, int depth, const Term (&terms)[TERMS]) {
        Site sites[COUNT][TERMS];
        UNROLL for (int i = 0; i < COUNT; ++i)
            UNROLL for (int t = 0; t < TERMS; ++t) sites[i][t] = site_of_piece(matrix, i, first_row, rows) + terms[t].site_in(matrix);
        NO_UNROLL for (int tap = tap_at(matrix.columns[0], depth - 1); tap >= 0; --tap) {
            const Site column = site_of_tap(matrix, tap);
            UNROLL for (int i = 0; i < COUNT; ++i)
                UNROLL for (int t = 0; t < TERMS; ++t)
                    dead_taps[i][t] = dead_taps[i][t] >> 1 | (inside<F>(matrix, sites[i][t] + column) ? 0 : NOWHERE);
        }
    }

    DEVICE void locate_pieces(const Matrix& matrix, const Place& place, int first_row, int rows, int depth, const Term (&terms)[TERMS]) {
        Offset lowest = 0;  // offsets are unsigned, so they count from the lowest tap
        UNROLL for (int i = 1; i < F::COLUMN_DIGITS; ++i)
            lowest += lesser<Offset>(0, along(matrix.columns[i], matrix.columns[i].size.value - 1).offset);
        channels = matrix.columns[0];
        data = base<const T>(matrix, place.group, place.plane) + lowest;
        tap_offset = (site_of_tap(matrix, lesser(lane_index(), tap_at(channels, depth - 1))).offset - lowest) * sizeof(T);
        UNROLL for (int t = 0; t < TERMS; ++t) {
            term_offsets[t] = terms[t].site_in(matrix).offset * sizeof(T);
            weights[t] = terms[t].weight;
        }
        UNROLL for (int i = 0; i < COUNT; ++i)
            offsets[i] = (site_of_piece(matrix, i, first_row, rows).offset + depth_of_piece(i) * channel_stride()) * sizeof(T);
    }

    DEVICE int channel_stride() const { return ALONG_DEPTH ? 1 : int(channels.stride); }

    DEVICE Step step_at(int depth, bool live) const {
        const int tap = tap_at(channels, depth);
        const u32 in_tap = (depth - tap * channels.size.value) * channel_stride() * sizeof(T);
        return {HAS_TAPS ? in_tap + value_of_lane(tap_offset, tap) : in_tap, tap, live};
    }

    DEVICE u32 lane_offset(int i, int t, const Step& step) const {
        return offsets[i] | (F::BOUNDS > 0 ? dead_taps[i][t] << step.tap & NOWHERE : 0);
    }

    // `fetch` and `stash` in one.
    template <class Copies>
    DEVICE void copy(int i, const Step& step, T* lds, Copies& copies) const {
        static_assert(ALONG_DEPTH && TERMS == 1 && PIECE_DEPTH == CELL);
        const char* from = reinterpret_cast<const char*>(data) + (step.offset + term_offsets[0]) + offsets[i];
        copies.start(lds + place_of_strip(i, 0), from, step.live & (F::BOUNDS == 0 || lane_offset(i, 0, step) < NOWHERE));
    }

    DEVICE Piece fetch(int i, const Step& step) const {
        Piece piece;
        UNROLL for (int t = 0; t < TERMS; ++t) {
            const u32 wave = step.offset + term_offsets[t];
            const u32 lane = lane_offset(i, t, step);
            if constexpr (ALONG_DEPTH) piece.terms[t] = load_at<PIECE_DEPTH>(data, wave, lane, step.live);
            else UNROLL for (int k = 0; k < CELL; ++k) piece.pairs[k] = load_at<2>(data, wave + k * channel_stride() * sizeof(T), lane, step.live);
        }
        return piece;
    }

    DEVICE void stash(int i, const Piece& piece, T* lds) const {
        UNROLL for (int r = 0; r < PIECE_ROWS; ++r)
            *reinterpret_cast<Strip*>(lds + place_of_strip(i, r)) = ALONG_DEPTH ? combined(piece.terms) : row_of_pairs(piece.pairs, r);
    }

    // The swizzle repeats every 16 rows. Saying so leaves one address in registers, and constants for the rest.
    static DEVICE int place_of_strip(int i, int r) {
        if constexpr (ALONG_DEPTH) return swizzled(row_of_piece(0), depth_of_piece(0)) + i * THREADS * PIECE_DEPTH;
        else return swizzled(row_of_piece(i) + r, depth_of_piece(i));
    }

    static DEVICE Strip row_of_pairs(const u32 (&pairs)[CELL], int r) {
        Vector<u32, PIECE_DEPTH / 2> words;
        UNROLL for (int w = 0; w < PIECE_DEPTH / 2; ++w) words.at[w] = joined_halves(pairs[2 * w], pairs[2 * w + 1], r);
        return bit_cast<Strip>(words);
    }

    DEVICE Strip combined(const Strip (&terms)[TERMS]) const {
        if constexpr (TERMS == 1) return terms[0];
        Vector<u32, PIECE_DEPTH / 2> words;
        UNROLL for (int w = 0; w < PIECE_DEPTH / 2; ++w) {
            u32 pairs[TERMS];
            UNROLL for (int t = 0; t < TERMS; ++t) pairs[t] = bit_cast<decltype(words)>(terms[t]).at[w];
            words.at[w] = weighted_sum(T{}, pairs, weights);
        }
        return bit_cast<Strip>(words);
    }
};
