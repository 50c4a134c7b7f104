// Calls a transform's `apply`, which stands before this file, for one pass over each sample.

KERNEL void edit_samples(WORK_PARAMETERS, GLOBAL REAL *scratch, int32_t pass) {
    if (SAMPLE_NUMBER >= count) return;
    const uint64_t key = SAMPLE_KEY;
    if (!(PASSES_GATES)) return;
    apply(TARGET_SAMPLE(REAL, SIZE), (GLOBAL const REAL *)tables, draw(key, (uint64_t)SALT),
          scratch + SAMPLE_NUMBER * SCRATCH_SIZE, pass);
}
