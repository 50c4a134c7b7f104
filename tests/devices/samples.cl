// Between them, these kernels use all that the dialect offers.

KERNEL void scale(GLOBAL float *RESTRICT out, GLOBAL const float *in, float factor, int64_t count) {
    int64_t index = global_id(0);
    if (index < count) {
        out[index] = in ? in[index] * factor : factor;
    }
}

KERNEL void store_at(GLOBAL int32_t *out, int32_t index, int32_t value) {
    if (global_id(0) == 0) {
        out[index] = value;
    }
}

KERNEL void locate(GLOBAL int32_t *out) {
    int64_t width = group_count(0) * group_size(0);
    int64_t height = group_count(1) * group_size(1);
    int64_t thread = (global_id(2) * height + global_id(1)) * width + global_id(0);
    for (int axis = 0; axis < 3; axis++) {
        out[6 * thread + axis] = group_id(axis);
        out[6 * thread + 3 + axis] = local_id(axis);
    }
}

FUNCTION int64_t sum_of(LOCAL const int64_t *values, int32_t count) {
    int64_t sum = 0;
    for (int32_t index = 0; index < count; index++) {
        sum += values[index];
    }
    return sum;
}

KERNEL void total(GLOBAL int64_t *sum, GLOBAL int32_t *groups, GLOBAL const int64_t *values) {
    SHARED int64_t tile[64];
    tile[local_id(0)] = values[global_id(0)];
    local_barrier();
    if (local_id(0) == 0) {
        atomic_add_i64(sum, sum_of(tile, 64));
        atomic_add_i32(groups, 1);
    }
}

KERNEL void narrow(GLOBAL uint16_t *halves, GLOBAL uint16_t *brains, GLOBAL const float *in) {
    store_float16(halves, global_id(0), in[global_id(0)]);
    store_bfloat16(brains, global_id(0), in[global_id(0)]);
}

KERNEL void widen(GLOBAL float *halves, GLOBAL float *brains, GLOBAL const uint16_t *in) {
    halves[global_id(0)] = load_float16(in, global_id(0));
    brains[global_id(0)] = load_bfloat16(in, global_id(0));
}

KERNEL void integers(GLOBAL int64_t *out, int8_t a, uint8_t b, int16_t c, uint16_t d, int32_t e,
                     uint32_t f, int64_t g, uint64_t h) {
    int64_t values[8] = {a, b, c, d, e, f, g, (int64_t)(h >> 1)};
    out[global_id(0)] = values[global_id(0)];
}

KERNEL void maths(GLOBAL float *out, float x) {
    out[0] = exp(x);
    out[1] = sqrt(x) / 3.0f;
    out[2] = clamp(x, 0.0f, 1.0f) + clamp((int32_t)floor(x), 5, 9);
    out[3] = fmin(-INFINITY, x);
    out[4] = NAN;
}

#ifdef HAS_DOUBLE
KERNEL void third(GLOBAL double *out, double x) {
    *out = x / 3.0;
}
#endif

// Copies only after a long chain of steps that no compiler can shorten.
KERNEL void slow_copy(GLOBAL uint32_t *out, GLOBAL const uint32_t *in, int32_t steps) {
    uint32_t state = 1;
    for (int32_t step = 0; step < steps; step++) {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
    }
    if (state) {
        *out = *in;
    }
}
