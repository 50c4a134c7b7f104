KERNEL void repeat(WORK_PARAMETERS) {
    if (SAMPLE_NUMBER >= count) return;
    GLOBAL const WORD *RESTRICT source = SOURCE_SAMPLE(WORD, SIZE);
    GLOBAL WORD *RESTRICT target = TARGET_SAMPLE(WORD, (INDEX)SIZE * COPIES);
    FOR_EACH(i, SIZE) {
        const INDEX plane = (UINDEX)i / PLANE;
        for (int copy = 0; copy < COPIES; copy++) {
            target[i + (plane * (COPIES - 1) + copy) * PLANE] = source[i];
        }
    }
}
