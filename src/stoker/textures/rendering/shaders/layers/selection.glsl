float pick(float channel) {
    float quad = floor(channel / 4.0);
    vec4 values = a_values(a_origin(quad) + out_position());
#if SECOND
    vec4 second = b_values(b_origin(quad - a_grid.w) + out_position());
    values = quad < a_grid.w ? values : second;
#endif
    return dot(values, vec4(equal(vec4(channel - 4.0 * quad), vec4(0.0, 1.0, 2.0, 3.0))));
}

void main() {
    open_record();
    vec4 channels = floor(next_numbers() + 0.5);
    store(vec4(pick(channels.x), pick(channels.y), pick(channels.z), pick(channels.w)));
}
