// A strip is PIXELS neighbouring outputs of one row. This is the part of x that one meets under TAPS taps of that row.
//
// Defines  STRIDE and DILATION along the row; X_STEP and Y_STEP, the distance between its elements. With X_RUN > 1 it
//          is read in aligned runs, the first of which starts SKEW elements early. REALIGNS: rows start anywhere but
//          are long, so that most windows can be cut out of whole vectors.
#include "direct.h"

constexpr i64 SPAN = SKEW + i64(PIXELS - 1) * STRIDE + i64(TAPS - 1) * DILATION + 1;
constexpr bool SLIDES = SPAN <= PIXELS * TAPS + SKEW;  // else no element is used twice, and each is read on its own
constexpr int WINDOW_LOADS = SLIDES ? SPAN / X_RUN : PIXELS * TAPS;

struct Window {
    Sum values[SLIDES ? SPAN + X_RUN : PIXELS * TAPS];

    DEVICE Sum at(int pixel, int tap) const {
        return values[SLIDES ? SKEW + pixel * STRIDE + tap * DILATION : pixel * TAPS + tap];
    }
};

constexpr int IN_A_VECTOR = 16 / sizeof(T), COVERING_VECTORS = REALIGNS ? ceil_div(SPAN + IN_A_VECTOR - 1, IN_A_VECTOR) : 1;

// Registers cannot be indexed, so the surplus in front is shifted out bit by bit of its size.
DEVICE Window realigned_window(const T* first) {
    constexpr int WORDS = 4 * COVERING_VECTORS;
    const int surplus = reinterpret_cast<u64>(first) % 16;
    Vector<u32, WORDS> words;
    UNROLL for (int i = 0; i < COVERING_VECTORS; ++i) {
        const auto vector = bit_cast<Vector<u32, 4>>(load<IN_A_VECTOR>(first - surplus / sizeof(T) + i * IN_A_VECTOR));
        UNROLL for (int j = 0; j < 4; ++j) words.at[4 * i + j] = vector.at[j];
    }
    UNROLL for (int step = 2; step > 0; --step)
        UNROLL for (int i = 0; i + step < WORDS; ++i) words.at[i] = surplus & 4 * step ? +words.at[i + step] : +words.at[i];
    if constexpr (sizeof(T) == 2)
        UNROLL for (int i = 0; i + 1 < WORDS; ++i) words.at[i] = (u64(words.at[i + 1]) << 32 | words.at[i]) >> (surplus & 2) * 8;
    const auto elements = bit_cast<Vector<T, WORDS * 4 / sizeof(T)>>(words);
    Window window;
    UNROLL for (int i = 0; i < (REALIGNS ? SPAN : 1); ++i) window.values[i] = convert<Sum>(elements.at[i]);
    return window;
}

DEVICE Window load_window(const T* row, int start, int width) {
    Window window;
    row += start * i64(X_STEP);
    if constexpr (REALIGNS)
        if (start >= IN_A_VECTOR && start + COVERING_VECTORS * IN_A_VECTOR <= width) return realigned_window(row);
    if constexpr (SLIDES) {
        UNROLL for (int i = -SKEW; i < SPAN - SKEW; i += X_RUN) {
            const auto run = convert<Sum>(load_or_zero<X_RUN>(row + i * i64(X_STEP), within(start + i, width)));
            UNROLL for (int j = 0; j < X_RUN; ++j) window.values[SKEW + i + j] = run.at[j];
        }
    } else {
        UNROLL for (int i = 0; i < PIXELS * TAPS; ++i) {
            const int offset = i / TAPS * STRIDE + i % TAPS * DILATION;
            window.values[i] = convert<Sum>(load_or_zero<1>(row + offset * i64(X_STEP), within(start + offset, width)).at[0]);
        }
    }
    return window;
}
