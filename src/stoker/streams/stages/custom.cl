// Follows a user's source, and calls its functions for each output value.
KERNEL void run_stage(GLOBAL const real *values, GLOBAL real *out, GLOBAL real *out_loc,
                      GLOBAL real *out_scale) {
    int64_t index = global_id(0);
    if (index < (int64_t)OUTPUTS * DEPTH) {
        int field = (int)(index / DEPTH), column = (int)(index % DEPTH);
        out[index] = process(values, field, HISTORY + column);
#if RESCALES
        if (column == 0) {
            out_loc[field] = loc(values, field);
            out_scale[field] = scale(values, field);
        }
#endif
    }
}
