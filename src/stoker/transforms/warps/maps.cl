// The twin of `maps.py`, which explains it. It stands after `resample.cl`.

enum {
    SHIFT, SHIFT_BY_SHARE, SHIFT_BY_WHOLE_SHARE, SCALE, SHEAR, TURN, QUARTER_TURN, PERSPECTIVE, BEND
};

FUNCTION void sine_and_cosine(float degrees, float *sine, float *cosine) {
    const float quarters = rint(degrees * 0.011111111f);
    const float x = fma(quarters, -90.0f, degrees) * 0.017453292f, q = -x * x;
    *sine = fma(fma(q, 2.7557319e-6f, 1.9841270e-4f), q, 8.3333338e-3f);
    *sine = x * fma(fma(*sine, q, 0.16666667f), q, 1.0f);
    *cosine = fma(fma(q, 2.4801588e-5f, 1.3888889e-3f), q, 4.1666668e-2f);
    *cosine = fma(fma(*cosine, q, 0.5f), q, 1.0f);
    for (int n = 0; n < ((int64_t)quarters & 3); n++) {
        const float before = *sine;
        *sine = *cosine;
        *cosine = -before;
    }
}

FUNCTION void set_perspective(float *map, uint64_t key, float share) {
    int64_t xs[4], ys[4];
    for (int k = 0; k < 4; k++) {
        const INDEX x = random_below(key, 2 * k + 1, (INDEX)(share * (WIDTH / 2)) + 1);
        const INDEX y = random_below(key, 2 * k + 2, (INDEX)(share * (HEIGHT / 2)) + 1);
        xs[k] = k < 2 ? x : WIDTH - 1 - x;
        ys[k] = 0 < k && k < 3 ? y : HEIGHT - 1 - y;
    }
    map[15] = 0;
    for (int k = 0; k < 3; k++) {
        const int i = (k + 1) % 3, j = (k + 2) % 3;
        const int64_t line[3] = {xs[j] - xs[i], ys[i] - ys[j], xs[i] * ys[j] - xs[j] * ys[i]};
        const int64_t at_fourth = (line[0] * ys[3] + line[1] * xs[3] + line[2]) * (k == 1 ? -1 : 1);
        for (int n = 0; n < 3; n++) {
            const float weight = (float)line[n] / (float)at_fourth;
            map[13 + n] += weight;
            if (k != 1) map[5 + 2 * k + n] = weight * ((k ? WIDTH : HEIGHT) - 1);
        }
    }
}

FUNCTION void apply_factor(float *map, int kind, int axis, int other, float value) {
    if (kind == SHIFT_BY_SHARE || kind == SHIFT_BY_WHOLE_SHARE) value *= LENGTH(axis);
    if (kind == SHIFT_BY_WHOLE_SHARE) value = rint(value);
    if (kind == QUARTER_TURN) value = floor(value) * 90;
    float sine, cosine;
    sine_and_cosine(value, &sine, &cosine);
    for (float *row = map; row < map + 16; row += 4) {
        const float first = row[axis], second = row[other];
        if (kind == SCALE) {
            row[axis] = first / value;
        } else if (kind == SHEAR) {
            row[other] = fma(first, sine / cosine, second);
        } else if (kind == TURN || kind == QUARTER_TURN) {
            row[axis] = fma(first, cosine, -second * sine);
            row[other] = fma(first, sine, second * cosine);
        } else {
            row[3] = fma(first, -value, row[3]);
        }
    }
}

// Returns whether the factor is the bend.
FUNCTION int draw_factor(float *drawn, int kind, int axis, int other, float low, float span,
                       uint64_t key) {
    const float value = fma(random_uniform(key, 0), span, low);
    if (kind == BEND) {
        for (int i = 0; i < 16; i++) drawn[16 + i] = drawn[i];
    } else if (kind == PERSPECTIVE) {
        set_perspective(drawn, key, value);
    } else {
        apply_factor(drawn, kind, axis, other, value);
    }
    return kind == BEND;
}

#define FACTOR(is_chosen, kind, axis, other, low, span, salt)                                     \
    if (is_chosen) {                                                                              \
        const uint64_t own_key = draw(key, (uint64_t)salt);                                       \
        is_bent |= draw_factor(drawn, kind, axis, other, as_float(low), as_float(span), own_key);   \
    }

FUNCTION int draw_map(float *drawn, uint64_t key) {
    int is_bent = 0;
    for (int i = 0; i < 32; i++) drawn[i] = i % 16 % 5 == 0;
    FACTORS
    return is_bent;
}
