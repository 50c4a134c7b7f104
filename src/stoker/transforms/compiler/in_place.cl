// Calls a transform's `apply`, which stands before this file, for one pass over each sample.

KERNEL void apply_in_place(WORK_PARAMETERS, GLOBAL REAL *scratch, int32_t pass) {
    if (SAMPLE_NUMBER >= count) return;
    const uint64_t key = SAMPLE_KEY;
    if (!(IS_CHOSEN)) return;
    apply(TARGET_SAMPLE(REAL, SIZE), (GLOBAL const REAL *)constants, draw(key, (uint64_t)SALT),
          scratch + SAMPLE_NUMBER * SCRATCH_SIZE, pass);
}
