// Takes the last two axes through the OPS of one pass. `resize.py` defines the shapes and types.
// Without REAL, the nearest element is copied. `taps.py` holds the host's twins.

// The place among the resized pixels that output `n` shows, or -1 for the fill.
FUNCTION INDEX shown_place(const Axis *axis, INDEX n) {
    const int64_t place = axis->start + axis->step * n, length = axis->scaled;
#if defined(PADDING_CONSTANT)
    return 0 <= place && place < length ? (INDEX)place : -1;
#elif defined(PADDING_EDGE)
    return (INDEX)clamp(place, (int64_t)0, length - 1);
#elif defined(PADDING_REFLECT)
    const int64_t period = max(2 * length - 2, (int64_t)1);
    const int64_t at = (place < 0 ? -place : place) % period;
    return (INDEX)min(at, period - at);
#elif defined(PADDING_SYMMETRIC)
    const int64_t at = (place < 0 ? -1 - place : place) % (2 * length);
    return (INDEX)min(at, 2 * length - 1 - at);
#else
    return (INDEX)place;
#endif
}

#ifdef REAL
#define load_plain(array, index) (array)[index]
#define store_plain(array, index, value) (array)[index] = (value)
#define store_rounded(array, index, value)                                                        \
    (array)[index] = (value) >= (REAL)LARGEST ? (ELEMENT)LARGEST                                  \
                                              : (ELEMENT)fmax(floor((value) + (REAL)0.5f), (REAL)LEAST)

// The pixels that one output blends. In the units of `centre` and `unit`, one is 2 * `scaled` wide.
typedef struct {
    INDEX low, high, centre, unit, extent, scaled;
} Taps;

FUNCTION Taps find_taps(INDEX place, INDEX extent, INDEX scaled) {
    Taps taps;
    taps.extent = extent;
    taps.scaled = scaled;
    taps.centre = (2 * place + 1) * extent;
    taps.unit = 2 * (ANTIALIASED && extent > scaled ? extent : scaled);
    const INDEX reach = taps.unit * (CUBIC && extent != scaled ? 2 : 1);
    taps.low = clamp((taps.centre - reach + scaled) / (2 * scaled), (INDEX)0, extent);
    taps.high = clamp((taps.centre + reach + scaled - 1) / (2 * scaled), (INDEX)0, extent);
    return taps;
}

FUNCTION REAL cubic(REAL distance) {
    const REAL slope = ANTIALIASED ? -0.5f : -0.75f, x = fmin(fabs(distance), (REAL)2);
    return x < 1 ? ((slope + 2) * x - (slope + 3)) * x * x + 1
                 : slope * (x - 1) * (x - 2) * (x - 2);
}

FUNCTION REAL weight(Taps taps, INDEX pixel) {
    const INDEX offset = (2 * pixel + 1) * taps.scaled - taps.centre;
    if (!CUBIC) return (REAL)(taps.unit - (offset < 0 ? -offset : offset));
    const REAL distance = (REAL)offset / (REAL)taps.unit;
    REAL sum = cubic(distance);
    if (!ANTIALIASED && pixel == 0) sum += cubic(distance - 1) + cubic(distance - 2);
    if (!ANTIALIASED && pixel == taps.extent - 1) sum += cubic(distance + 1) + cubic(distance + 2);
    return sum;
}

FUNCTION REAL total_weight(Taps taps) {
    REAL total = 0;
    for (INDEX pixel = taps.low; pixel < taps.high; pixel++) total += weight(taps, pixel);
    return total;
}
#endif

KERNEL void resize(WORK_PARAMETERS) {
    if (SAMPLE_NUMBER >= count) return;
    GLOBAL const ELEMENT *RESTRICT source = SOURCE_SAMPLE(ELEMENT, SOURCE_SIZE);
    GLOBAL ELEMENT *RESTRICT target = TARGET_SAMPLE(ELEMENT, TARGET_SIZE);
    GLOBAL const int32_t *table = (GLOBAL const int32_t *)(constants + TABLE);
    const uint64_t key = SAMPLE_KEY;
    Axis axes[2];
    axes[0] = whole_axis(HEIGHT);
    axes[1] = whole_axis(WIDTH);
    OPS
    const INDEX height = axes[0].extent, scaled_height = axes[0].scaled;
    const INDEX width = axes[1].extent, scaled_width = axes[1].scaled;

    FOR_EACH(i, TARGET_SIZE) {
        INDEX line = (UINDEX)i / NEW_WIDTH, plane = (UINDEX)line / NEW_HEIGHT;
        INDEX y = shown_place(axes, (UINDEX)line % NEW_HEIGHT);
        INDEX x = shown_place(axes + 1, (UINDEX)i % NEW_WIDTH);
#ifdef PADDING_CONSTANT
        if (y < 0 || x < 0) {
            target[i] = ((GLOBAL const ELEMENT *)(constants + FILLS))[(UINDEX)plane % FILL_COUNT];
            continue;
        }
#endif
        INDEX corner = (plane * HEIGHT + (INDEX)axes[0].first) * WIDTH + (INDEX)axes[1].first;
#ifdef REAL
        Taps down = find_taps(y, height, scaled_height), across = find_taps(x, width, scaled_width);
        REAL down_total = total_weight(down), across_total = total_weight(across), sum = 0;
        for (INDEX source_y = down.low; source_y < down.high; source_y++) {
            REAL share = weight(down, source_y) / down_total / across_total, row = 0;
            for (INDEX source_x = across.low; source_x < across.high; source_x++) {
                REAL value = (REAL)LOAD(source, corner + source_y * WIDTH + source_x);
                if (ACROSS_FIRST) row += weight(across, source_x) * value;
                else sum += share * weight(across, source_x) * value;
            }
            if (ACROSS_FIRST) {
                row = clamp(floor(row / across_total + (REAL)0.5f), (REAL)0, (REAL)255);
                sum += share * across_total * row;
            }
        }
        STORE(target, i, sum);
#else
        INDEX source_y = ((2 * y + 1) * height - (INDEX)axes[0].mirrored) / (2 * scaled_height);
        INDEX source_x = ((2 * x + 1) * width - (INDEX)axes[1].mirrored) / (2 * scaled_width);
        target[i] = source[corner + source_y * WIDTH + source_x];
#endif
    }
}
