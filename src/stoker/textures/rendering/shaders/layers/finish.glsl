vec4 sigmoid(vec4 x) { return 1.0 / (1.0 + exp(-max(x, -40.0))); }

// Applies the activation, and stores the result.
void finish(vec4 x) {
#if $linear == 0
    x = ($function) * next_numbers();
    x += next_numbers();
#endif
    store(x);
}

