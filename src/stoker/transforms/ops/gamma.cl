// RandomGamma3D. Two passes find each channel's range. To retain its statistics, two more sum its
// values and their powers, scaled to [0, 1]. The last one changes them.

// As in `gamma.py`.
enum { INVERTS = 4 };

#define VOXELS (CHANNELS * AREA)

FUNCTION REAL curved(REAL base, REAL gamma) {
    return base > 0 ? pow((float)base, (float)gamma) : base;
}

FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    if (pass < 2) find_extremes(sample, FRAMES, VOXELS, scratch, pass == 0);
    for (INDEX channel = 0; channel < (pass < 2 ? 0 : FRAMES); channel++) {
        GLOBAL REAL *values = sample + channel * VOXELS;
        GLOBAL REAL *means = scratch + FRAMES * PLANE_SCRATCH + channel * 4 * (LANES + 1);
        GLOBAL REAL *sums = means + 4;
        GLOBAL const REAL *extremes = scratch + channel * PLANE_SCRATCH;
        const REAL low = extremes[0], high = extremes[1];
        if (!(low < high)) continue;
        GLOBAL const REAL *side = parameters + 2 * (random_uniform(key, 2 * channel) < 0.5f);
        const REAL gamma = side[0] + random_uniform(key, 2 * channel + 1) * side[1];
        const bool inverts = parameters[INVERTS] != 0;
        const REAL start = inverts ? high : low, span = inverts ? low - high : high - low;
        if (pass == PASSES - 1) {
            const REAL mean = PASSES > 3 ? means[0] : 0, new_mean = PASSES > 3 ? means[2] : 0;
            const REAL scale = PASSES > 3 ? sqrt(means[1] / means[3]) : 1;
            FOR_EACH(i, VOXELS) {
                const REAL value = curved((values[i] - start) / span, gamma);
                values[i] = start + span * ((value - new_mean) * scale + mean);
            }
            continue;
        }
        // Sums are taken from the middle voxel, as it is likely near the mean, to keep digits.
        const REAL near = (values[VOXELS / 2] - start) / span, new_near = curved(near, gamma);
        FOR_EACH(lane, pass == 2 ? LANES : 0) {
            REAL total = 0, squares = 0, new_total = 0, new_squares = 0;
            for (INDEX i = lane; i < VOXELS; i += LANES) {
                const REAL base = (values[i] - start) / span;
                const REAL before = base - near, after = curved(base, gamma) - new_near;
                total += before;
                squares += before * before;
                new_total += after;
                new_squares += after * after;
            }
            sums[lane] = total;
            sums[LANES + lane] = squares;
            sums[2 * LANES + lane] = new_total;
            sums[3 * LANES + lane] = new_squares;
        }
        FOR_EACH(is_new, pass == 3 ? 2 : 0) {
            REAL total = 0, squares = 0;
            for (int lane = 0; lane < LANES; lane++) {
                total += sums[2 * is_new * LANES + lane];
                squares += sums[(2 * is_new + 1) * LANES + lane];
            }
            const REAL count = VOXELS, offset = total / count;
            means[2 * is_new] = offset + (is_new ? new_near : near);
            means[2 * is_new + 1] = squares / count - offset * offset;
        }
    }
}
