// Macros for every transform kernel. THREADS neighbouring threads share one sample and take its
// elements in turn, so that a warp touches neighbouring addresses. Only a sample's own address
// needs 64 bits: inside it, INDEX and UINDEX suffice.

// A `DeviceWork`, then the kernel's constants. Offsets and gaps are in bytes.
#define WORK_PARAMETERS                                                                           \
    int64_t count, int64_t reciprocal, int64_t keys_offset, int64_t source_offset,                \
    int64_t target_offset, int64_t rows_offset, int64_t source_gap, int64_t target_gap,           \
    GLOBAL const uint8_t *keys, GLOBAL const uint8_t *sources, GLOBAL uint8_t *targets,           \
    GLOBAL const uint8_t *rows, GLOBAL const uint8_t *RESTRICT constants

#define SAMPLE_NUMBER ((int64_t)((uint64_t)global_id(0) / THREADS))
#define SAMPLE_KEY (((GLOBAL const uint64_t *)(keys + keys_offset))[SAMPLE_NUMBER])
#define SOURCE_ROW                                                                                \
    (rows ? ((GLOBAL const int64_t *)(rows + rows_offset))[SAMPLE_NUMBER] : SAMPLE_NUMBER)
// Dividing is slow on a GPU, so the batch size comes as its `reciprocal`, with 40 bits of fraction.
#define GAPS_BEFORE(gap) ((SAMPLE_NUMBER * reciprocal >> 40) * (gap))
#define SOURCE_SAMPLE(type, size)                                                                 \
    ((GLOBAL const type *)(sources + source_offset + GAPS_BEFORE(source_gap)) + SOURCE_ROW * (size))
#define TARGET_SAMPLE(type, size)                                                                 \
    ((GLOBAL type *)(targets + target_offset + GAPS_BEFORE(target_gap)) + SAMPLE_NUMBER * (size))

// Shares the values of `i` below `count` among the sample's threads.
#define FOR_EACH(i, count)                                                                        \
    for (INDEX i = (INDEX)((uint64_t)global_id(0) % THREADS); i < (count); i += THREADS)

// The twin of `native.hashing.draw`.
FUNCTION uint64_t draw(uint64_t key, uint64_t number) {
    uint64_t bits = key + number * (uint64_t)0x9E3779B97F4A7C15u;
    bits = (bits ^ (bits >> 30)) * (uint64_t)0xBF58476D1CE4E5B9u;
    bits = (bits ^ (bits >> 27)) * (uint64_t)0x94D049BB133111EBu;
    return bits ^ (bits >> 31);
}

// 32 random bits, from a variable `key`.
#define CHANCE(salt) ((int64_t)(draw(key, (uint64_t)(salt)) >> 32))
