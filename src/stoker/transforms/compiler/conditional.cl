// Copies the samples that RandomApply did not choose.

KERNEL void restore(WORK_PARAMETERS) {
    if (SAMPLE_NUMBER >= count) return;
    const uint64_t key = SAMPLE_KEY;
    if (CHOSEN) return;
    GLOBAL const WORD *RESTRICT source = SOURCE_SAMPLE(WORD, SIZE);
    GLOBAL WORD *RESTRICT target = TARGET_SAMPLE(WORD, SIZE);
    FOR_EACH(i, SIZE) target[i] = source[i];
}
