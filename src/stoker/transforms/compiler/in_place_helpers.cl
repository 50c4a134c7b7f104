// What stands before each transform's own source: the twins of `clamp` and of `random.py`.

FUNCTION REAL limit(REAL value, REAL low, REAL high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

#define RANDOM_STEP (1.0f / 16777216.0f)

FUNCTION float random_uniform(uint64_t key, uint64_t number) {
    return (float)(int32_t)(draw(key, number) >> 40) * RANDOM_STEP;
}

FUNCTION INDEX random_below(uint64_t key, uint64_t number, INDEX limit) {
    return (INDEX)(((draw(key, number) >> 32) * (uint64_t)limit) >> 32);
}

typedef struct {
    float first, second;
} Normals;

FUNCTION Normals random_normals(uint64_t key, uint64_t number) {
    uint64_t bits = draw(key, number);
    float radius = sqrt(-2.0f * log((float)((int32_t)(bits >> 40) + 1) * RANDOM_STEP));
    float turn = (float)(int32_t)(bits & 0xFFFFFF) * RANDOM_STEP - 0.5f;
    Normals normals = {radius * sinpi(turn), (bits & (1 << 24) ? -radius : radius) * cospi(turn)};
    return normals;
}
