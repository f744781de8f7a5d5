// Stores a warpgroup's sums through a slab of shared memory, CHUNK columns at a time, so that every store fills whole
// lines in the order that the output's memory wants.
//
// Threads  Where memory runs along the columns each warp stores its own rows; otherwise the warpgroup works together.
// Defines  RESIDUAL_REGISTERS, that may hold a residual on its way. It is added to values that the slab has rounded.
// Assumes  the output's columns are one unbounded digit.
#include "hopper.h"
#include "output.h"
#include "schedule.h"

struct Slab {
    static constexpr bool ALONG_COLUMNS = OutForm::ALONG_COLUMNS;
    static constexpr int VECTOR = OutForm::VECTOR, PLANES = INTERLEAVED ? OUTPUTS : 1;
    static constexpr int LINE = ALONG_COLUMNS ? CHUNK : BOX, PITCH = LINE + (ALONG_COLUMNS ? 8 : 16 / sizeof(Out));
    static constexpr int PLANE = BOX * CHUNK / LINE * PITCH;
    static constexpr int MY_VECTORS = BOX * CHUNK / VECTOR / 128;
    static_assert(PLANES * PLANE * sizeof(Out) <= SLAB_BYTES);

    Out* data;
    int consumer;

    DEVICE Out* cell(int plane, int row, int column) const {
        return data + plane * PLANE + (ALONG_COLUMNS ? row * PITCH + column : column * PITCH + row);
    }

    DEVICE void synchronise() const {
        if constexpr (ALONG_COLUMNS) __syncwarp();
        else warpgroup_barrier(consumer);
    }

    // Takes the chunk that starts at `first_column`, as blocks of 16 x 16: two halves by two pairs of a lane's columns.
    template <class E = Out>
    DEVICE void fill(int plane, GroupSums& sums, int first_column) const {
        UNROLL for (int column = 0; column < CHUNK; column += 16) {
            Vector<Vector<E, 2>, 4> pairs;
            UNROLL for (int m = 0; m < 4; ++m) {
                const int half = m % 2, mine = (first_column + column) / 4 + m / 2 * 2;
                pairs.at[m] = convert<E>(Vector<float, 2>{sums(half, mine), sums(half, mine + 1)});
            }
            if constexpr (sizeof(E) == 2) {
                const int lane = lane_index();
                const E* matrix = cell(plane, GroupSums::warp_row() + lane / 8 % 2 * 8, column + lane / 16 * 8);
                stmatrix<!ALONG_COLUMNS>(matrix + lane % 8 * PITCH, bit_cast<Words<4>>(pairs));
            } else {
                UNROLL for (int m = 0; m < 4; ++m) {
                    E* to = cell(plane, GroupSums::row(m % 2), column + GroupSums::column(m / 2 * 2));
                    if constexpr (ALONG_COLUMNS) store(to, pairs.at[m]);
                    else to[0] = pairs.at[m].at[0], to[PITCH] = pairs.at[m].at[1];
                }
            }
        }
    }

    struct Spot { int row, column; };

    // Where this thread's vector k starts.
    static DEVICE Spot spot(int k) {
        constexpr int TEAM = ALONG_COLUMNS ? WAVE_SIZE : 128, LANES = LINE / VECTOR;
        const u32 member = thread_index() % TEAM;
        // The second forms let the compiler see what does not change.
        const int in_line = (TEAM % LANES ? member + k * TEAM : member) % LANES * VECTOR;
        const int line = TEAM % LANES ? (member + k * TEAM) / LANES : member / LANES + k * (TEAM / LANES);
        return ALONG_COLUMNS ? Spot{GroupSums::warp_row() + line, in_line} : Spot{in_line, line};
    }

    DEVICE Vector<Out, VECTOR * PLANES> read(Spot at) const {
        Vector<Out, VECTOR> values[PLANES];
        UNROLL for (int plane = 0; plane < PLANES; ++plane) values[plane] = load<VECTOR>(cell(plane, at.row, at.column));
        return interleaved<PLANES>(values);
    }
};

// Where 64 rows of a block's sums go. Rows and columns count from its corner.
struct Destination {
    const Matrix& matrix;
    int first_row, end_row, columns;
    Offset column_stride;
    Out* corner;

    struct Address {
        Out* corner;
        Offset offset;
        bool exists;

        DEVICE Out* to() const { return corner + offset; }
    };

    DEVICE Destination(const Output& output, const Place& place, int first_row, int end_row, int all_columns)
        : matrix(output.matrix), first_row(first_row), end_row(end_row), columns(all_columns - place.column),
          column_stride(Slab::ALONG_COLUMNS && Slab::VECTOR > 1 ? 1 : matrix.columns[0].stride),
          corner(base<Out>(matrix, place.group, place.plane) + place.split * output.split_stride + place.column * i64(column_stride)) {}

    DEVICE Address operator()(int row, int column, int output) const {
        const Site site = row_site<OutForm>(matrix, first_row + row) + along(matrix.window[0], output);
        const bool exists = (first_row + row < end_row) & (column < columns) & inside<OutForm>(matrix, site);
        return {corner, site.offset + column * column_stride, exists};
    }
};

// Asks for the residual before the main loop, so that the store finds it in L2.
DEVICE void prefetch_residual(const Epilogue& epilogue, const Destination& destination) {
    constexpr int STEP = LINE_BYTES / sizeof(Out) / Slab::PLANES, LINE = Slab::ALONG_COLUMNS ? BLOCK_COLUMNS : BOX;
    constexpr int STEPS = ceil_div(LINE, STEP), COUNT = BOX * BLOCK_COLUMNS / LINE * STEPS;
    NO_UNROLL for (int i = thread_index() % 128; i < COUNT; i += 128)
        UNROLL for (int o = 0; o < OUTPUTS; o += Slab::PLANES) {
            const int line = i / STEPS, in_line = i % STEPS * STEP;
            const auto address = Slab::ALONG_COLUMNS ? destination(line, in_line, o) : destination(in_line, line, o);
            if (address.exists) prefetch_to_l2(residual_at(epilogue, address.to()));
        }
}

// The slab is filled and emptied ROUNDS times: once for each chunk, and for each output that has a plane to itself.
constexpr int CHUNK_ROUNDS = OUTPUTS / Slab::PLANES, ROUNDS = BLOCK_COLUMNS / CHUNK * CHUNK_ROUNDS;
DEVICE constexpr int first_column_of(int round) { return round / CHUNK_ROUNDS * CHUNK; }
DEVICE constexpr int output_of(int round) { return round % CHUNK_ROUNDS * Slab::PLANES; }

DEVICE Destination::Address address_of(const Destination& destination, int round, int k) {
    const Slab::Spot spot = Slab::spot(k);
    return destination(spot.row, first_column_of(round) + spot.column, output_of(round));
}

// A thread's vectors of the residual, in the order of its stores. Nothing hides a load's latency while a tile is
// stored, so they run as far ahead as the registers allow.
struct Residuals {
    static constexpr int LENGTH = Slab::VECTOR * Slab::PLANES, COUNT = ROUNDS * Slab::MY_VECTORS;
    static constexpr int AHEAD = lesser(COUNT, RESIDUAL_REGISTERS / ceil_div(LENGTH * sizeof(Out), 4));
    // A ring needs all stores unrolled, and with many short vectors that takes the compiler a quarter of a minute.
    static constexpr bool RUN_AHEAD = HAS_RESIDUAL && COUNT <= 64;
    Packed<Out, LENGTH> ring[AHEAD];

    DEVICE void fetch(const Epilogue& epilogue, const Destination& destination, int index) {
        if (index >= COUNT) return;
        const auto address = address_of(destination, index / Slab::MY_VECTORS, index % Slab::MY_VECTORS);
        ring[index % AHEAD] = bits_or_zero<LENGTH>(residual_at(epilogue, address.to()), address.exists);
    }

    DEVICE Vector<Out, LENGTH> operator[](int index) const { return bit_cast<Vector<Out, LENGTH>>(ring[index % AHEAD]); }
};

// Two at a time where they are 16-bit, which saves unpacking them.
template <int N, class E = T>
DEVICE Vector<Out, N> plus(Vector<Out, N> values, Vector<Out, N> residual) {
    if constexpr (sizeof(Out) == 2 && N % 2 == 0) {
        auto pairs = bit_cast<Words<N / 2>>(values);
        UNROLL for (int i = 0; i < N / 2; ++i) pairs.at[i] = pair_fma(pairs.at[i], round_pair(E{}, 1, 1), bit_cast<Words<N / 2>>(residual).at[i]);
        return bit_cast<Vector<Out, N>>(pairs);
    } else {
        return with_residual(values, residual);
    }
}

// For residuals that do not run ahead. The compiler would keep each load behind the store before it.
DEVICE void drain_in_batches(const Epilogue& epilogue, const Destination& destination, Slab slab, int round) {
    constexpr int BATCH = Slab::MY_VECTORS % 8 == 0 ? 8 : Slab::MY_VECTORS % 4 == 0 ? 4 : 1, LENGTH = Residuals::LENGTH;
    NO_UNROLL for (int first = 0; first < Slab::MY_VECTORS; first += BATCH) {
        Destination::Address addresses[BATCH];
        Packed<Out, LENGTH> residuals[BATCH];
        UNROLL for (int i = 0; i < BATCH; ++i) {
            addresses[i] = address_of(destination, round, first + i);
            residuals[i] = bits_or_zero<LENGTH>(residual_at(epilogue, addresses[i].to()), addresses[i].exists);
        }
        UNROLL for (int i = 0; i < BATCH; ++i)
            if (addresses[i].exists)
                store(addresses[i].to(), plus(slab.read(Slab::spot(first + i)), bit_cast<Vector<Out, LENGTH>>(residuals[i])));
    }
}

DEVICE void drain(const Epilogue& epilogue, const Destination& destination, Slab slab, int round, Residuals& residuals) {
    constexpr int AT_ONCE = HAS_RESIDUAL ? Slab::MY_VECTORS : OUTPUTS * BLOCK_COLUMNS > 256 ? 1 : 8;  // many sums leave few registers
    _Pragma("unroll AT_ONCE") for (int k = 0; k < Slab::MY_VECTORS; ++k) {
        const auto values = slab.read(Slab::spot(k));
        const auto address = address_of(destination, round, k);
        if constexpr (HAS_RESIDUAL) {
            const int index = round * Slab::MY_VECTORS + k;
            if (address.exists) store(address.to(), plus(values, residuals[index]));
            residuals.fetch(epilogue, destination, index + Residuals::AHEAD);
        } else if (address.exists) {
            store(address.to(), values);
        }
    }
}

// `sums` has one set for each output of the window.
DEVICE void store_sums(const Output& output, const Place& place, const Destination& destination, GroupSums* sums, Slab slab) {
    Residuals residuals;
    if constexpr (Residuals::RUN_AHEAD) UNROLL for (int i = 0; i < Residuals::AHEAD; ++i) residuals.fetch(output.epilogue, destination, i);
    int images[2];
    UNROLL for (int half = 0; half < 2; ++half) images[half] = image_at(output.epilogue, destination(GroupSums::row(half), 0, 0).to());
    UNROLL for (int mine = 0; mine < GroupSums::MY_COLUMNS; ++mine)
        UNROLL for (int half = 0; half < 2; ++half) {
            const ColumnEpilogue epilogue(output, images[half], place.group, place.column + GroupSums::column(mine));
            UNROLL for (int o = 0; o < OUTPUTS; ++o) sums[o](half, mine) = epilogue(output, sums[o](half, mine));
        }
    UNROLL for (int round = 0; round < ROUNDS; ++round) {
        slab.synchronise();
        UNROLL for (int plane = 0; plane < Slab::PLANES; ++plane) slab.fill(plane, sums[output_of(round) + plane], first_column_of(round));
        slab.synchronise();
        if constexpr (HAS_RESIDUAL && !Residuals::RUN_AHEAD) drain_in_batches(output.epilogue, destination, slab, round);
        else drain(output.epilogue, destination, slab, round, residuals);
    }
}
