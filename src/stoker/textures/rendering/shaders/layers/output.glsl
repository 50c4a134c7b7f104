uniform vec4 out_grid;  // A tile's width and height in texels, tiles in a row, and the first quad.

// Which of this pass's tiles is being drawn.
float out_tile() {
    vec2 tile = floor((position() + 0.5) / out_grid.xy);
    return tile.x + tile.y * out_grid.z;
}
float out_quad() { return out_grid.w + out_tile(); }

vec2 out_position() {
    vec2 texel = floor(mod(position() + 0.5, out_grid.xy));
    return vec2(floor(texel.x / $nbytes.0), texel.y);
}

// Stores values from 0 to 1. Of two bytes, the left texel takes the high one.
void store(vec4 values) {
    values = clamp(values, 0.0, 1.0);
#if $nbytes == 2
    vec4 level = min(floor(65535.0 * values + 0.5), 65535.0);
    vec4 high = floor(level / 256.0);
    values = mix(high, level - 256.0 * high, mod(position().x, 2.0)) / 255.0;
#endif
    gl_FragColor = values;
}
