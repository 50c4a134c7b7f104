// A `WarpStage`, and the twin of `bends.py`. Pass 0 draws each sample's map, pass 1 smooths its
// noise along x, and pass 2 resamples. The scratch memory holds what `draw_map` gives, two flags,
// and then for each axis a row of displacements at each knot along z and y.

#define IS_BENT 32
#define IS_WHOLE 33
#define NEW_PLANE_SIZE ((INDEX)NEW_DEPTH * NEW_HEIGHT * NEW_WIDTH)
#define TABLE(type, offset) ((GLOBAL const type *)(constants + (offset)))

FUNCTION int takes_centres_to_centres(const float *map) {
    int is_whole = map[12] == 0 && map[13] == 0 && map[14] == 0 && map[15] == 1;
    for (int i = 0; i < 12; i++) {
        float value = map[i];
        if (i % 4 == 3) value += (map[i - 3] + map[i - 2] + map[i - 1] - 1) / 2;
        is_whole &= value == rint(value);
    }
    return is_whole;
}

#ifdef BEND_SALT
#define ROWS ((INDEX)Z_KNOTS * Y_KNOTS)
#define WIDE(axis) (scratch + IS_WHOLE + 1 + ((axis) - FIRST_AXIS) * ROWS * NEW_WIDTH)

FUNCTION float signed_noise(uint64_t bits) {
    return fma((float)(int32_t)(bits & 0x1FFFFF), 1.0f / 1048576, 1.0f / 2097152 - 1);
}

FUNCTION void draw_bend(GLOBAL float *scratch, GLOBAL const uint8_t *constants, uint64_t key) {
    float by[3][3];
    for (int i = 0; i < 9; i++) {
        by[i / 3][i % 3] = scratch[16 + i / 3 * 4 + i % 3] * TABLE(float, REACHES)[i % 3];
    }
    FOR_EACH(i, ROWS * NEW_WIDTH) {
        const INDEX row = (UINDEX)i / NEW_WIDTH, x = (UINDEX)i % NEW_WIDTH;
        float sums[3] = {0, 0, 0};
        for (int tap = 0; tap < X_TAPS; tap++) {
            const uint64_t bits = draw(key, (TABLE(int64_t, X_FIRSTS)[x] + tap) * ROWS + row);
            const float u = signed_noise(bits), v = signed_noise(bits >> 21);
            const float w = signed_noise(bits >> 42);
            for (int k = FIRST_AXIS; k < 3; k++) {
                const float noise = fma(by[k][0], u, fma(by[k][1], v, by[k][2] * w));
                sums[k] = fma(TABLE(float, X_WEIGHTS)[x * X_TAPS + tap], noise, sums[k]);
            }
        }
        for (int k = FIRST_AXIS; k < 3; k++) WIDE(k)[i] = sums[k];
    }
}

FUNCTION float displacement(GLOBAL const float *wide, GLOBAL const uint8_t *constants, INDEX z,
                            INDEX y, INDEX x) {
    wide += (TABLE(int64_t, Z_FIRSTS)[z] * Y_KNOTS + TABLE(int64_t, Y_FIRSTS)[y]) * NEW_WIDTH + x;
    float sum = 0;
    for (INDEX down = 0; down < Y_TAPS; down++) {
        float knot = 0;
        for (INDEX deep = 0; deep < Z_TAPS; deep++) {
            const float weight = TABLE(float, Z_WEIGHTS)[z * Z_TAPS + deep];
            knot = fma(weight, wide[(deep * Y_KNOTS + down) * NEW_WIDTH], knot);
        }
        sum = fma(TABLE(float, Y_WEIGHTS)[y * Y_TAPS + down], knot, sum);
    }
    return sum;
}
#endif

KERNEL void warp(WORK_PARAMETERS, GLOBAL float *scratch, int32_t pass) {
    if (SAMPLE_NUMBER >= count) return;
    scratch += SAMPLE_NUMBER * SCRATCH_SIZE;
    if (pass == 0) {
        FOR_EACH(first, 1) {
            float drawn[32];
            const int is_bent = draw_map(drawn, SAMPLE_KEY);
            for (int i = 0; i < 32; i++) scratch[i] = drawn[i];
            scratch[IS_BENT] = is_bent;
            scratch[IS_WHOLE] = !is_bent && takes_centres_to_centres(drawn);
        }
        return;
    }
#ifdef BEND_SALT
    const int is_bent = scratch[IS_BENT] != 0;
    if (pass == 1) {
        if (is_bent) draw_bend(scratch, constants, draw(SAMPLE_KEY, (uint64_t)BEND_SALT));
        return;
    }
#endif
    GLOBAL const WORD *RESTRICT source = SOURCE_SAMPLE(WORD, PLANES * PLANE_SIZE);
    GLOBAL WORD *RESTRICT target = TARGET_SAMPLE(WORD, PLANES * NEW_PLANE_SIZE);
    const int order = scratch[IS_WHOLE] == 0 ? ORDER : NEAREST;
    GLOBAL const REAL *limits = TABLE(REAL, LIMITS);
    float map[16];
    for (int i = 0; i < 16; i++) map[i] = scratch[i];
    FOR_EACH(i, NEW_PLANE_SIZE) {
        const INDEX x = (UINDEX)i % NEW_WIDTH, y = (UINDEX)i / NEW_WIDTH % NEW_HEIGHT;
        const INDEX z = (UINDEX)i / NEW_WIDTH / NEW_HEIGHT;
        float index[3];
        locate(index, map, z, y, x);
#ifdef BEND_SALT
        for (int k = FIRST_AXIS; is_bent && k < 3; k++) {
            index[k] += displacement(WIDE(k), constants, z, y, x);
        }
#endif
        for (INDEX plane = 0; plane < PLANES; plane++) {
            const WORD fill = TABLE(WORD, FILLS)[plane];
            target[plane * NEW_PLANE_SIZE + i] =
                resampled(source + plane * PLANE_SIZE, index, fill, order, FADES, limits);
        }
    }
}
