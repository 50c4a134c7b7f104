vec4 scaled(vec4 values) {
    values *= next_numbers();
    return values + next_numbers();
}

void main() {
    open_record();
    vec4 bias = next_numbers();
    // An input that is one position high or wide is repeated.
    vec4 x = scaled(a_values(a_origin(out_quad()) + min(out_position(), a_grid.xy - 1.0)));
#if SECOND
    vec4 y = scaled(b_values(b_origin(out_quad()) + min(out_position(), b_grid.xy - 1.0)));
    x = PRODUCT == 1 ? x * y : x + y;
#endif
    finish(x + bias);
}
